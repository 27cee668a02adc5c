// The entry point: chooses the screen, and handles the header and the keyboard.

import { requestJson, surveyKey } from "./api.js";
import { initializeDetail } from "./detail.js";
import { initializeDialogs } from "./dialogs.js";
import { formatDate, getElement } from "./dom.js";
import { fitMap, initializeMap, setDrawing, toggleOutlines } from "./map.js";
import { initializeStartScreen } from "./start.js";
import {
  loadAssessment, loadSurvey, moveSelection, pollStatus, selectVessels, state, submitReversal, subscribe, updateRows,
} from "./store.js";
import { initializeTable } from "./table.js";

const BUTTON_BY_KEY = {
  enter: "confirm", x: "reject", delete: "reject", m: "merge", d: "split-beam", e: "split-length",
  s: "accept-suggestion", v: "next-view", "?": "show-help",
};
const BUTTON_BY_SHIFTED_KEY = { enter: "confirm-routine", s: "accept-suggestions" };
const INPUT_BY_KEY = { c: "field-class_name", h: "field-hull_number", n: "field-notes", l: "field-length_m", b: "field-beam_m", "/": "search" };
const COMMAND_BY_KEY = {
  arrowdown: (event) => moveSelection(1, event.shiftKey),
  arrowup: (event) => moveSelection(-1, event.shiftKey),
  a: () => setDrawing(),
  o: toggleOutlines,
  f: fitMap,
  escape: () => (getElement("add-vessel").ariaPressed === "true" ? setDrawing(false) : selectVessels([])),
};

function handleKey(event) {
  const key = event.key?.toLowerCase();
  const { target } = event;
  if (event.isComposing || event.altKey || document.querySelector("dialog[open]")) return;
  if (target.matches("input, select")) {
    if (key === "escape" && target.matches("#detail input")) target.value = target.defaultValue;
    if (key === "escape" || key === "enter") target.blur();
    return;
  }
  if (event.ctrlKey || event.metaKey) {
    if (key === "z" || key === "y") submitReversal(key === "y" || event.shiftKey ? "redo" : "undo");
    else if (key === "a") selectVessels(state.rows.map((vessel) => vessel.id), false);
    else return;
  } else if (key === "enter" && target.matches("button, a")) return;
  else if (key in COMMAND_BY_KEY) {
    target.blur(); // so that Enter confirms, and does not press the focused button
    COMMAND_BY_KEY[key](event);
  } else if (key in INPUT_BY_KEY) {
    getElement(INPUT_BY_KEY[key])?.focus();
    getElement(INPUT_BY_KEY[key])?.select();
  } else if (key in BUTTON_BY_KEY || /^[1-9]$/.test(key)) {
    const buttonId = (event.shiftKey && BUTTON_BY_SHIFTED_KEY[key]) || BUTTON_BY_KEY[key] || `class-${key}`;
    if (!event.repeat) getElement(buttonId)?.click();
  } else return;
  event.preventDefault();
}

function renderHeader() {
  const { name, date, can_undo: canUndo, can_redo: canRedo } = state.survey;
  const reviewedCount = [...state.vessels.values()].filter((vessel) => vessel.status !== "unreviewed").length;
  document.title = `${name} · shipdet review`;
  getElement("survey-name").textContent = name;
  getElement("survey-date").textContent = formatDate(date);
  getElement("review-count").textContent = `${reviewedCount} of ${state.vessels.size} reviewed`;
  getElement("review-progress").value = reviewedCount / (state.vessels.size || 1);
  getElement("undo").disabled = !canUndo;
  getElement("redo").disabled = !canRedo;
}

async function initializeReviewScreen() {
  getElement("review-screen").hidden = false;
  initializeMap();
  initializeTable();
  initializeDetail();
  initializeDialogs(() => loadAssessment().then(() => updateRows({ filter: "findings" })));
  subscribe(["vessels"], renderHeader);
  subscribe(["saving"], ({ isFailed }) => {
    getElement("save-status").textContent = state.pendingEditCount ? "Saving…" : isFailed ? "✕ Not saved" : "✓ Saved";
  });
  for (const action of ["undo", "redo"]) getElement(action).onclick = () => submitReversal(action);
  document.addEventListener("keydown", handleKey);
  // After a mouse click, Enter must confirm the vessel, and not press that button again.
  document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur(), true);
  window.addEventListener("beforeunload", (event) => state.pendingEditCount && event.preventDefault());
  await loadSurvey();
  getElement("review-tools").hidden = false;
  if (state.rows.length && !state.selectedIds.length) selectVessels([state.rows[0].id], false);
  pollStatus();
}

try {
  const settings = await requestJson("api/settings");
  const reviewer = getElement("reviewer");
  reviewer.value = localStorage.getItem("reviewer") || settings.reviewer;
  reviewer.onchange = () => localStorage.setItem("reviewer", reviewer.value);
  if (surveyKey) await initializeReviewScreen();
  else initializeStartScreen(settings);
} catch (error) {
  getElement("review-screen").hidden = true;
  getElement("error-screen").hidden = false;
  getElement("error-message").textContent = error.message;
}
