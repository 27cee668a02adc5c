// The views of one vessel, with a scale bar and an outline whose edges can be dragged.

import { requestJson, surveyUrl } from "./api.js";
import { createElement, roundDownStep, setChildren } from "./dom.js";
import { moveBoxEdge } from "./map.js";
import { state, submitEdit } from "./store.js";

const [WIDTH_PX, HEIGHT_PX] = [960, 480]; // of a rendered view

const getVesselUrl = (vessel) => `${surveyUrl}/vessels/${vessel.id}`;

/** Return a text that changes whenever the views of `vessel` do. */
export const getEvidenceVersion = (vessel) => [vessel.id, vessel.box, state.survey.mosaic.is_finished].join();

const getImageUrl = (vessel, kind, index) => `${getVesselUrl(vessel)}/${kind}/${index}.jpg?version=${getEvidenceVersion(vessel)}`;

export function prefetchEvidence(vessel) {
  new Image().src = getImageUrl(vessel, "views", 0);
}

const formatTime = (timeS) => `${Math.floor(timeS / 60)}:${(timeS % 60).toFixed(1).padStart(4, "0")}`;

function createOverlay(vessel, view) {
  const pxPerUnit = WIDTH_PX / view.width;
  const overlay = createElement("svg", { viewBox: `0 0 ${WIDTH_PX} ${HEIGHT_PX}` });
  const outline = createElement("rect", { class: "outline" });
  const initialBox = [0, 0, ...view.size, 0];
  const getPosition = (box, along, across) => ({
    x: WIDTH_PX / 2 + (box[0] + (along * box[2]) / 2) * pxPerUnit,
    y: HEIGHT_PX / 2 + (box[1] + (across * box[3]) / 2) * pxPerUnit,
  });
  const drawOutline = (box) => {
    const attributes = { ...getPosition(box, -1, -1), width: box[2] * pxPerUnit, height: box[3] * pxPerUnit };
    for (const [name, value] of Object.entries(attributes)) outline.setAttribute(name, value);
  };
  drawOutline(initialBox);
  overlay.append(outline);
  if (!view.is_rectified) return overlay;

  for (const [along, across] of vessel.status === "rejected" ? [] : [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    const { x, y } = getPosition(initialBox, along, across);
    const handle = createElement("circle", { class: "handle", cx: x, cy: y, r: 13, cursor: along ? "ew-resize" : "ns-resize" });
    handle.onpointerdown = (start) => {
      const unitsPerScreenPx = view.width / overlay.clientWidth;
      const getDistance = (event) => (along * (event.x - start.x) + across * (event.y - start.y)) * unitsPerScreenPx;
      handle.setPointerCapture(start.pointerId);
      handle.onpointermove = (event) => {
        const box = moveBoxEdge(initialBox, along, across, getDistance(event));
        const position = getPosition(box, along, across);
        handle.setAttribute("cx", position.x);
        handle.setAttribute("cy", position.y);
        drawOutline(box);
      };
      handle.onpointerup = (event) => {
        handle.onpointermove = null;
        const distance = getDistance(event);
        if (distance) submitEdit("update", { ids: [vessel.id], box: moveBoxEdge(vessel.box, along, across, distance) });
      };
    };
    overlay.append(handle);
  }
  if (state.survey.is_metric) {
    const lengthM = roundDownStep(view.width / 4);
    overlay.append(
      createElement("rect", { class: "scale-bar", x: 24, y: HEIGHT_PX - 28, width: lengthM * pxPerUnit, height: 7 }),
      createElement("text", { class: "scale-bar", x: 24, y: HEIGHT_PX - 38 }, `${lengthM} m`),
    );
  }
  return overlay;
}

/** Return the evidence panel of `vessel`. It shows the stored thumbnail if no view can be read. */
export function createEvidence(vessel) {
  // The thumbnail shows at once, while the source frame is decoded.
  const placeholder = createElement("img", { src: `${getVesselUrl(vessel)}/thumbnail.jpg`, alt: "", onerror: () => placeholder.remove() });
  const figure = createElement("div", { class: "evidence" }, vessel.corrected !== "added" && placeholder);
  const caption = createElement("div", { class: "caption" }, "Loading the full-resolution view…");

  function showThumbnail(message) {
    const onerror = () => setChildren(figure, createElement("p", {}, "No image"));
    setChildren(figure, createElement("img", { src: `${getVesselUrl(vessel)}/thumbnail.jpg`, alt: "", onerror }));
    setChildren(caption, createElement("span", { title: message }, message));
  }

  function showView(views, index) {
    const view = views[index];
    const image = createElement("img", { src: getImageUrl(vessel, "views", index), alt: `Vessel ${vessel.id}` });
    const description = `${view.source} · frame ${view.frame_index} · ${formatTime(view.time_s)}`;
    image.onload = () => {
      setChildren(figure, image, createOverlay(vessel, view));
      setChildren(
        caption,
        createElement("span", { title: description }, description),
        createElement("a", { href: getImageUrl(vessel, "frames", index), target: "_blank" }, "Full frame"),
        views.length > 1 &&
          createElement("button", { id: "next-view", onclick: () => showView(views, (index + 1) % views.length) },
            `${index + 1}/${views.length} `, createElement("kbd", {}, "V")),
      );
    };
    // The last view is of a keyframe, which is stored with the survey.
    image.onerror = () => index < views.length - 1
      ? showView(views, views.length - 1)
      : showThumbnail(`${view.source} cannot be read, so this is a small copy.`);
  }

  requestJson(`${getVesselUrl(vessel)}/evidence`).then(
    ({ views }) => (views.length ? showView(views, 0) : showThumbnail("No full-resolution view is available.")),
    (error) => showThumbnail(error.message),
  );
  return createElement("div", {}, figure, caption);
}
