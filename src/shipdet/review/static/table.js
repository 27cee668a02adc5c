// The vessel table and its filters. Only the rows in the viewport exist in the DOM.

import { createElement, createEmptyState, formatCount, getElement, setChildren } from "./dom.js";
import {
  FILTERS, STATUS_LABELS, hasFinding, listClassNames, selectVessels, state, submitEdit, subscribe, toggleSelection,
  updateRows,
} from "./store.js";

const ROW_HEIGHT_PX = 44; // as in style.css
const EXTRA_ROW_COUNT = 4;
const viewport = getElement("table-viewport");

function formatLength(vessel) {
  const length = state.survey.is_metric ? vessel.length_m : vessel.length_px;
  return length ? `${length.toFixed(1)} ${state.survey.is_metric ? "m" : "px"}` : "–";
}

function selectRow(event, index) {
  const { id } = state.rows[index];
  const anchorIndex = state.rows.findIndex((vessel) => vessel.id === state.selectedIds[0]);
  if (event.ctrlKey || event.metaKey) toggleSelection(id);
  else if (event.shiftKey && anchorIndex >= 0) {
    const ids = state.rows.slice(Math.min(index, anchorIndex), Math.max(index, anchorIndex) + 1).map((row) => row.id);
    selectVessels(index < anchorIndex ? ids.reverse() : ids, false);
  } else selectVessels([id]);
}

function createRow(vessel, index) {
  const finding = state.assessment.findings[vessel.id];
  const reason = vessel.status === "unreviewed" ? state.reasons.get(vessel.id)?.[0]?.text : "";
  const suggestion = state.assessment.suggestions[vessel.id];
  const className = suggestion ? `${vessel.class_name} → ${suggestion}?` : vessel.class_name;
  const cells = [
    createElement("b", {}, vessel.id),
    [
      createElement("p", {}, [className, vessel.hull_number].filter(Boolean).join(" · ")),
      hasFinding(vessel)
        ? createElement("p", { class: `small ${finding.is_violation ? "finding-text" : "reason-text"}` }, `⚑ ${finding.label}`)
        : createElement("p", { class: `small ${reason ? "reason-text" : "muted"}` }, reason || vessel.notes),
    ],
    formatLength(vessel),
    createElement("span", { class: `status ${vessel.status}` }, STATUS_LABELS[vessel.status]),
  ];
  const attributes = {
    class: "table-row",
    role: "row",
    style: `top: ${index * ROW_HEIGHT_PX}px`,
    "data-id": vessel.id,
    "aria-rowindex": index + 2,
    "aria-selected": String(state.selectedIds.includes(vessel.id)),
    onmousedown: (event) => {
      viewport.focus(); // saves a field that is being edited, before the selection changes
      selectRow(event, index);
    },
  };
  return createElement("div", attributes, cells.map((cell) => createElement("div", { role: "gridcell" }, cell)));
}

function createEmptyTable() {
  if (!state.vessels.size) return createEmptyState("No vessels were found", "Add any that you see on the map.");
  if (state.search || state.className) return createEmptyState("Nothing matches", "Change the search or the filters.");
  if (state.filter === "queue") return createEmptyState("✓ Every vessel is reviewed", "Look for missed vessels on the map, then make the report.");
  if (state.filter === "findings" && !Object.keys(state.assessment.references).length) {
    return createEmptyState("Nothing to check against", "Add a license list or an AIS log with “Licenses and AIS”.");
  }
  return createEmptyState("None", "No vessel is in this list.");
}

function renderRows() {
  const container = getElement("table-rows");
  container.style.height = `${state.rows.length * ROW_HEIGHT_PX}px`;
  const start = Math.max(Math.floor(viewport.scrollTop / ROW_HEIGHT_PX) - EXTRA_ROW_COUNT, 0);
  const end = start + Math.ceil(viewport.clientHeight / ROW_HEIGHT_PX) + 2 * EXTRA_ROW_COUNT;
  const rows = state.rows.slice(start, end).map((vessel, offset) => createRow(vessel, start + offset));
  setChildren(container, state.rows.length ? rows : createEmptyTable());
}

function revealCurrentRow() {
  const top = state.rows.findIndex((vessel) => vessel.id === state.selectedIds.at(-1)) * ROW_HEIGHT_PX;
  if (top >= 0) viewport.scrollTop = Math.min(top, Math.max(viewport.scrollTop, top + ROW_HEIGHT_PX - viewport.clientHeight));
  renderRows();
}

function renderHeader() {
  const columns = { id: "No.", class_name: "Vessel", [state.survey.is_metric ? "length_m" : "length_px"]: "Length", status: "Status" };
  const cells = Object.entries(columns).map(([field, label]) => {
    const direction = state.sort?.field === field ? state.sort.direction : 0;
    const sort = direction < 0 ? null : { field, direction: direction ? -1 : 1 };
    const button = createElement("button", { onclick: () => updateRows({ sort }) }, label);
    return createElement("div", { role: "columnheader", "aria-sort": ["descending", "none", "ascending"][direction + 1] }, button);
  });
  setChildren(getElement("table-header"), cells);
  getElement("table").ariaRowCount = state.rows.length + 1;
}

function renderFilters() {
  const vessels = [...state.vessels.values()];
  const buttons = Object.entries(FILTERS).map(([filter, { label, test }]) => {
    const attributes = { "aria-pressed": String(filter === state.filter), onclick: () => updateRows({ filter, sort: null }) };
    return createElement("button", attributes, `${label} `, createElement("b", {}, vessels.filter(test).length));
  });
  setChildren(getElement("filters"), buttons);
}

function renderClassNames() {
  const createOptions = () => listClassNames().map((name) => new Option(name, name, false, name === state.className));
  setChildren(getElement("class-filter"), new Option("All classes", ""), createOptions());
  setChildren(getElement("class-names"), createOptions());
  state.className = getElement("class-filter").value;
}

function renderActions() {
  const { suggestions, absent_vessels: absentVessels } = state.assessment;
  const isRoutine = (vessel) => vessel.status === "unreviewed" && state.reasons.get(vessel.id)?.length === 0;
  const routineIds = state.rows.filter(isRoutine).map((vessel) => vessel.id);
  const suggestedIds = state.rows.map((vessel) => vessel.id).filter((id) => id in suggestions);
  const missingIds = absentVessels.filter((vessel) => vessel.is_notable).map((vessel) => vessel.previous_id);
  const acceptSuggestions = () => {
    for (const [name, ids] of Map.groupBy(suggestedIds, (id) => suggestions[id])) submitEdit("update", { ids, class_name: name });
  };
  setChildren(
    getElement("list-actions"),
    state.filter === "findings" && missingIds.length > 0 &&
      createElement("p", { class: "small scroll" }, `Not found again, by their numbers in the earlier survey: ${missingIds.join(", ")}`),
    suggestedIds.length > 0 &&
      createElement("button", { id: "accept-suggestions", onclick: acceptSuggestions },
        `Accept ${formatCount(suggestedIds.length, "class suggestion")} `, createElement("kbd", {}, "Shift+S")),
    routineIds.length > 0 &&
      createElement("button", { id: "confirm-routine", onclick: () => submitEdit("confirm", { ids: routineIds }) },
        `Confirm ${formatCount(routineIds.length, "vessel")} without a warning `, createElement("kbd", {}, "Shift+Enter")),
  );
}

export function initializeTable() {
  viewport.addEventListener("scroll", renderRows);
  window.addEventListener("resize", renderRows);
  getElement("search").oninput = (event) => updateRows({ search: event.target.value.trim().toLowerCase() });
  getElement("class-filter").onchange = (event) => updateRows({ className: event.target.value });
  subscribe(["vessels"], renderClassNames);
  subscribe(["selection"], revealCurrentRow);
  for (const render of [renderHeader, renderFilters, renderActions, renderRows]) subscribe(["rows"], render);
}
