// The mosaic and the outlines. Map coordinates are those of the survey plane: x east, y south.

import * as L from "../leaflet/leaflet-src.esm.js";
import { surveyUrl } from "./api.js";
import { getElement, roundDownStep, showText } from "./dom.js";
import {
  FILTERS, getCurrentVessel, getRelatedId, hasFinding, hasOutline, matchesSearch, selectVessels, state, submitEdit,
  subscribe, toggleSelection,
} from "./store.js";

const MIN_ZOOM = -8;
const MAX_ZOOM = 8;
const REVEALED_LENGTH_PX = 110;
const MIN_DRAWN_LENGTH_PX = 6;
const DEFAULT_BEAM_RATIO = 0.32;
const COARSE_ZOOM_OFFSET = 2;
const TILE_REFRESH_COUNT = 4; // while the keyframes are extracted
const STYLES = {
  unreviewed: { color: "#ffd60a", weight: 1.5, dashArray: "5 3" },
  confirmed: { color: "#3ee07f", weight: 1.5, dashArray: null },
  rejected: { color: "#dfe6ec", weight: 2, dashArray: "1 5" },
  finding: { color: "#ff5a4f", weight: 4, dashArray: null },
  selected: { color: "#ffffff", weight: 3, dashArray: null },
  hidden: { color: "#9fb0c0", weight: 0.5, dashArray: null },
};
const ScaleControl = L.Control.Scale.extend({
  _updateMetric(maxLength) { // the default has no steps below 1 m
    const length = roundDownStep(maxLength);
    this._updateScale(this._mScale, `${length} m`, length / maxLength);
  },
});

const layers = new Map(); // by vessel id
const styleNames = new WeakMap(); // by layer
const outlines = L.layerGroup();
const handles = L.layerGroup();
const preview = L.polygon([], { ...STYLES.selected, fill: false, interactive: false });
let map;
let tiles;
let tileVersion;
let drawing = null; // {bow, vesselId} while an outline is being drawn

const toLatLng = ([x, y]) => L.latLng(-y, x);
const toPoint = ({ lat, lng }) => [lng, -lat];

/** Return the point at the fractions `along` and `across`, from -1 to 1, of the half sizes of `box`. */
export function getBoxPoint([x, y, length, beam, angle], along, across) {
  const [u, v] = [(along * length) / 2, (across * beam) / 2];
  return [x + u * Math.cos(angle) - v * Math.sin(angle), y + u * Math.sin(angle) + v * Math.cos(angle)];
}

const getCorners = (box) => [[-1, -1], [1, -1], [1, 1], [-1, 1]].map((signs) => toLatLng(getBoxPoint(box, ...signs)));

function createBoxBetween([x1, y1], [x2, y2], beam) {
  const length = Math.hypot(x2 - x1, y2 - y1);
  return [(x1 + x2) / 2, (y1 + y2) / 2, length, beam ?? length * DEFAULT_BEAM_RATIO, Math.atan2(y2 - y1, x2 - x1)];
}

/** Return `box` with the edge at (`along`, `across`) moved outward by `distance`. The opposite edge stays. */
export function moveBoxEdge(box, along, across, distance) {
  const size = box[along ? 2 : 3];
  const fraction = Math.max(distance / size, -0.9);
  const center = getBoxPoint(box, along * fraction, across * fraction);
  return [...center, box[2] * (1 + Math.abs(along) * fraction), box[3] * (1 + Math.abs(across) * fraction), box[4]];
}

function dragBox(box, along, across, point) {
  if (along) {
    const ends = [getBoxPoint(box, -along, 0), point];
    return createBoxBetween(...(along > 0 ? ends : ends.reverse()), box[3]);
  }
  if (!across) return [...point, ...box.slice(2)];
  const offset = (point[1] - box[1]) * Math.cos(box[4]) - (point[0] - box[0]) * Math.sin(box[4]);
  return moveBoxEdge(box, 0, across, offset * across - box[3] / 2);
}

function renderHandles() {
  handles.clearLayers();
  const vessel = getCurrentVessel();
  if (drawing || state.selectedIds.length !== 1 || !hasOutline(vessel) || vessel.status === "rejected") return;
  if (vessel.box[2] * 2 ** map.getZoom() < REVEALED_LENGTH_PX / 2) return;
  const related = state.vessels.get(getRelatedId(vessel));
  if (related?.box) {
    const options = { content: String(related.id), permanent: true, direction: "center", className: "map-label" };
    handles.addLayer(L.tooltip(toLatLng(getBoxPoint(related.box, 0.6, 0)), options));
  }
  for (const [along, across] of [[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]]) {
    const icon = L.divIcon({ className: `map-handle ${along || across ? "" : "center"}`, iconSize: [11, 11] });
    const marker = L.marker(toLatLng(getBoxPoint(vessel.box, along, across)), { icon, draggable: true, keyboard: false });
    const getBox = () => dragBox(vessel.box, along, across, toPoint(marker.getLatLng()));
    marker.on("drag", () => preview.setLatLngs(getCorners(getBox())));
    marker.on("dragend", () => submitEdit("update", { ids: [vessel.id], box: getBox() }).then(() => preview.setLatLngs([])));
    handles.addLayer(marker);
  }
}

function renderOutlines({ ids }) {
  for (const id of ids) {
    if (layers.has(id)) outlines.removeLayer(layers.get(id));
    layers.delete(id);
    const vessel = state.vessels.get(id);
    if (!vessel?.box) continue;
    const options = { fillOpacity: 0, vesselId: id };
    const layer = hasOutline(vessel)
      ? L.polygon(getCorners(vessel.box), options)
      : L.circleMarker(toLatLng(vessel.box), { ...options, radius: 7 });
    // The mosaic shows a moving vessel elsewhere, where it could be mistaken for a missed one.
    if (vessel.speed_m_s) layer.bindTooltip("moving", { permanent: true, direction: "top", className: "map-label" });
    layers.set(id, layer.on("click", selectOutline));
  }
}

function selectOutline(event) {
  if (drawing) return;
  L.DomEvent.stopPropagation(event);
  const { ctrlKey, metaKey, shiftKey } = event.originalEvent;
  const { vesselId } = event.target.options;
  if (ctrlKey || metaKey || shiftKey) toggleSelection(vesselId);
  else selectVessels([vesselId], false);
}

function renderStyles() {
  const selectedIds = new Set(state.selectedIds);
  const { test } = FILTERS[state.filter];
  for (const [id, layer] of layers) {
    const vessel = state.vessels.get(id);
    let name = hasFinding(vessel) ? "finding" : vessel.status;
    if (!matchesSearch(vessel) || !(state.filter === "queue" || state.filter === "all" || test(vessel))) name = "hidden";
    if (selectedIds.has(id)) name = "selected";
    if (styleNames.get(layer) === name) continue;
    styleNames.set(layer, name);
    outlines.addLayer(layer.setStyle(STYLES[name]));
  }
}

function revealVessel(vessel) {
  if (!vessel?.box) return;
  const zoom = hasOutline(vessel) ? Math.round(Math.log2(REVEALED_LENGTH_PX / vessel.box[2])) : map.getZoom();
  const isVisible = Math.abs(zoom - map.getZoom()) <= 1 && map.getBounds().pad(-0.15).contains(toLatLng(vessel.box));
  if (!isVisible) map.setView(toLatLng(vessel.box), zoom, { animate: false });
}

export function fitMap() {
  const boxes = [...state.vessels.values().map((vessel) => vessel.box).filter(Boolean)];
  const points = boxes.length > 1 ? boxes : [...boxes, ...(state.survey.mosaic.bounds ?? []), ...state.survey.path];
  if (points.length) map.fitBounds(L.latLngBounds(points.map(toLatLng)).pad(0.08), { animate: false, maxZoom: 4 });
}

function renderMosaic() {
  const { bounds, resolution, tile_size: tileSize, ...progress } = state.survey.mosaic;
  const version = progress.is_finished
    ? `${progress.extracted_count}-finished`
    : Math.floor((TILE_REFRESH_COUNT * progress.extracted_count) / progress.keyframe_count);
  if (bounds && version && version !== tileVersion) {
    tileVersion = version;
    const previousTiles = tiles;
    const createLayer = (maxNativeZoom) => L.tileLayer(`${surveyUrl}/tiles/{z}/{x}/{y}.jpg?version=${version}`, {
      tileSize,
      bounds: bounds.map(toLatLng),
      minZoom: MIN_ZOOM,
      maxZoom: MAX_ZOOM,
      maxNativeZoom,
      updateWhenIdle: true,
    });
    // The coarse layer shows at once when the map jumps to a vessel, until the detailed tiles are rendered.
    const nativeZoom = Math.ceil(-Math.log2(resolution));
    const detailedLayer = createLayer(nativeZoom).once("load", () => previousTiles?.remove());
    tiles = L.layerGroup([createLayer(nativeZoom - COARSE_ZOOM_OFFSET), detailedLayer]).addTo(map);
  }
  renderMessage();
}

function renderMessage() {
  const { is_finished: isFinished, extracted_count: count, keyframe_count: total, problem } = state.survey.mosaic;
  if (drawing) showText("map-message", drawing.bow ? "Now click the stern." : "Click the vessel's bow. Esc cancels.");
  else showText("map-message", isFinished ? problem : `Stitching the mosaic… ${total ? `${count} of ${total} frames` : ""}`);
}

/** Start or stop drawing the outline of a new vessel, or of the vessel `vesselId`. */
export function setDrawing(isDrawing = !drawing, vesselId = null) {
  drawing = isDrawing ? { bow: null, vesselId } : null;
  preview.setLatLngs([]);
  getElement("map").classList.toggle("drawing", isDrawing);
  getElement("add-vessel").ariaPressed = isDrawing;
  renderHandles();
  renderMessage();
}

async function handleClick(event) {
  if (!drawing) return selectVessels([]);
  if (!drawing.bow) {
    drawing.bow = toPoint(event.latlng);
    return renderMessage();
  }
  const box = createBoxBetween(drawing.bow, toPoint(event.latlng));
  if (box[2] * 2 ** map.getZoom() < MIN_DRAWN_LENGTH_PX) return;
  const { vesselId } = drawing;
  setDrawing(false);
  const vessels = await submitEdit(vesselId ? "update" : "add", { ids: vesselId ? [vesselId] : [], box });
  if (vessels) selectVessels([vesselId ?? vessels.at(-1).id], false);
}

export function toggleOutlines() {
  const isVisible = !map.hasLayer(outlines);
  map[isVisible ? "addLayer" : "removeLayer"](outlines);
  getElement("toggle-outlines").ariaPressed = isVisible;
}

export function initializeMap() {
  map = L.map("map", {
    crs: L.CRS.Simple,
    center: [0, 0],
    zoom: 1,
    minZoom: MIN_ZOOM,
    maxZoom: MAX_ZOOM,
    zoomSnap: 0.25,
    renderer: L.canvas({ tolerance: 2 }),
    layers: [outlines, handles, preview],
    attributionControl: false,
    zoomControl: false,
    boxZoom: false,
    doubleClickZoom: false,
    fadeAnimation: false,
    keyboard: false,
  });
  L.control.zoom({ position: "topright" }).addTo(map);
  new ResizeObserver(() => map.invalidateSize()).observe(getElement("map"));
  map.on("click", handleClick).on("zoomend", renderHandles);
  map.on("mousemove", ({ latlng }) => drawing?.bow && preview.setLatLngs(getCorners(createBoxBetween(drawing.bow, toPoint(latlng)))));
  getElement("add-vessel").onclick = () => setDrawing();
  getElement("toggle-outlines").onclick = toggleOutlines;
  getElement("fit-map").onclick = fitMap;

  let isFitted = false;
  subscribe(["vessels"], (changes) => {
    if (!isFitted) {
      isFitted = true;
      fitMap();
      if (state.survey.is_metric) new ScaleControl({ imperial: false }).addTo(map);
    }
    renderOutlines(changes);
  });
  subscribe(["selection"], ({ isRevealed }) => isRevealed && revealVessel(getCurrentVessel()));
  subscribe(["rows", "selection"], renderStyles);
  subscribe(["vessels", "selection"], renderHandles);
  subscribe(["assessment"], () => getRelatedId(getCurrentVessel()) && renderHandles());
  subscribe(["mosaic"], renderMosaic);
}
