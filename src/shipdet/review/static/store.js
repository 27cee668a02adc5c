// The state that the table, the map and the detail panel share. Only the server derives sizes, classes and findings.

import { requestJson, surveyUrl } from "./api.js";
import { getElement, showError, showText } from "./dom.js";

const POLL_INTERVAL_MS = 1500;
const ASSESSMENT_DELAY_MS = 150;
const MAX_CONFLICT_COUNT = 3; // in the banner

export const STATUS_LABELS = { unreviewed: "○ To review", confirmed: "✓ Confirmed", rejected: "✕ Rejected" };
export const FILTERS = {
  queue: { label: "Queue", test: (vessel) => vessel.status === "unreviewed" },
  all: { label: "All", test: (vessel) => vessel.status !== "rejected" },
  findings: { label: "Findings", test: (vessel) => hasFinding(vessel) },
  rejected: { label: "Rejected", test: (vessel) => vessel.status === "rejected" },
};

export const state = {
  survey: null,
  vessels: new Map(),
  assessment: { findings: {}, suggestions: {}, references: {}, absent_vessels: [], queue: [] },
  reasons: new Map(), // by vessel id, in the order of the queue
  selectedIds: [], // the last is the current vessel
  rows: [], // the vessels that pass the filters, in the table's order
  filter: "queue",
  className: "",
  search: "",
  sort: null,
  pendingEditCount: 0,
};

const events = new EventTarget();
const pendingVerdictIds = new Set();
let lastEdit = Promise.resolve();
let conflictCount = 0;
let assessmentTimer;

/** Call `listener` after each event in `names`: rows, vessels, selection, assessment, mosaic or saving. */
export function subscribe(names, listener) {
  for (const name of names) events.addEventListener(name, (event) => listener(event.detail ?? {}));
}

const publish = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

export const hasFinding = (vessel) => Boolean(state.assessment.findings[vessel.id]?.is_notable);
export const hasOutline = (vessel) => Boolean(vessel.box?.[2] && vessel.box[3]);
/** Return the id of the vessel that `vessel` may repeat or overlaps, if it is still to review. */
export const getRelatedId = (vessel) => state.reasons.get(vessel?.id)?.find((reason) => reason.other_id)?.other_id;
export const getCurrentVessel = () => state.vessels.get(state.selectedIds.at(-1));

/** Return the model's classes, and then the reviewer's. */
export function listClassNames() {
  const usedNames = new Set(state.vessels.values().map((vessel) => vessel.class_name).filter(Boolean));
  return [...new Set([...state.survey.class_names, ...[...usedNames].sort()])];
}

/** Return whether `vessel` passes the search and the class filter. */
export function matchesSearch(vessel) {
  if (state.className && vessel.class_name !== state.className) return false;
  if (!state.search || String(vessel.id) === state.search) return true;
  const texts = [vessel.hull_number, vessel.class_name, vessel.notes, state.assessment.findings[vessel.id]?.mmsi];
  return texts.join("\n").toLowerCase().includes(state.search);
}

export function updateRows(changes = {}) {
  Object.assign(state, changes);
  const ranks = new Map(state.reasons.keys().map((id, rank) => [id, rank]));
  const { field, direction } = state.sort ?? { field: "id", direction: 1 };
  const isQueueOrder = state.filter === "queue" && !state.sort;
  const getKey = (vessel) => (isQueueOrder ? ranks.get(vessel.id) : vessel[field]) ?? -1;
  const previousRows = state.rows;
  state.rows = [...state.vessels.values().filter(FILTERS[state.filter].test).filter(matchesSearch)];
  state.rows.sort((a, b) => direction * ((getKey(a) > getKey(b)) - (getKey(a) < getKey(b))) || a.id - b.id);
  if (isQueueOrder && !Object.keys(changes).length) restoreCurrentRowIndex(previousRows);
  publish("rows");
}

/** Keep the current vessel's row where it was. If it sank when its warning was resolved, Enter would skip other rows. */
function restoreCurrentRowIndex(previousRows) {
  const isCurrent = (vessel) => vessel.id === state.selectedIds.at(-1);
  const [previousIndex, index] = [previousRows.findIndex(isCurrent), state.rows.findIndex(isCurrent)];
  if (previousIndex < 0 || index <= previousIndex) return;
  const listedIds = new Set(state.rows.map((vessel) => vessel.id));
  const restoredIndex = previousRows.slice(0, previousIndex).filter((vessel) => listedIds.has(vessel.id)).length;
  state.rows.splice(restoredIndex, 0, ...state.rows.splice(index, 1));
}

/** Select `ids`. With `isRevealed`, the map moves to the last of them. */
export function selectVessels(ids, isRevealed = true) {
  state.selectedIds = ids.filter((id) => state.vessels.has(id));
  publish("selection", { isRevealed });
}

export function toggleSelection(id) {
  const otherIds = state.selectedIds.filter((selectedId) => selectedId !== id);
  selectVessels(otherIds.length < state.selectedIds.length ? otherIds : [...otherIds, id], false);
}

export function moveSelection(step, isExtended = false) {
  const index = state.rows.findIndex((vessel) => vessel.id === state.selectedIds.at(-1));
  const vessel = state.rows[index < 0 ? 0 : index + step];
  if (vessel) selectVessels([...(isExtended ? state.selectedIds.filter((id) => id !== vessel.id) : []), vessel.id]);
}

function applyChanges({ vessels, removed_ids: removedIds, ...fields }) {
  state.survey = { ...state.survey, ...fields };
  for (const id of removedIds) state.vessels.delete(id);
  for (const vessel of vessels) state.vessels.set(vessel.id, vessel);
  state.selectedIds = state.selectedIds.filter((id) => state.vessels.has(id));
  publish("vessels", { ids: [...removedIds, ...vessels.map((vessel) => vessel.id)] });
  updateRows();
}

function applyAssessment(assessment) {
  if (assessment.revision !== state.survey.revision) return; // a later edit requests its own
  Object.assign(state, { assessment, reasons: new Map(assessment.queue) });
  updateRows();
  publish("assessment");
}

export async function loadAssessment() {
  applyAssessment(await requestJson(`${surveyUrl}/assessment`));
}

export async function loadSurvey() {
  const survey = await requestJson(`${surveyUrl}/register`);
  applyChanges({ ...survey, removed_ids: [...state.vessels.keys()] });
  publish("mosaic");
  await loadAssessment().catch(showError);
}

/** Save an edit after the earlier ones. Resolve to the changed vessels, or to null if the edit was not saved. */
export function submitEdit(action, fields = {}) {
  const edit = { action, ids: state.selectedIds, ...fields };
  const initialConflictCount = conflictCount;
  state.pendingEditCount++;
  publish("saving");
  lastEdit = lastEdit.then(async () => {
    let vessels = null;
    try {
      if (conflictCount !== initialConflictCount) return null; // it is based on the same outdated register
      const reviewer = getElement("reviewer").value.trim();
      if (!reviewer) throw new Error("The edit was not saved. Enter your name as the reviewer, at the top right.");
      const changes = await requestJson(`${surveyUrl}/edits`, { ...edit, reviewer, revision: state.survey.revision });
      applyChanges(changes);
      vessels = changes.vessels;
      clearTimeout(assessmentTimer);
      assessmentTimer = setTimeout(() => loadAssessment().catch(showError), ASSESSMENT_DELAY_MS);
    } catch (error) {
      showError(error);
      if (error.status === 409) await loadSurvey().catch(showError).finally(() => conflictCount++);
      selectVessels(edit.ids.slice(-1)); // restores the saved values of the vessel
    } finally {
      state.pendingEditCount--;
      publish("saving", { isFailed: !vessels });
    }
    return vessels;
  });
  return lastEdit;
}

/** Apply `action` to the selection, and select the next row without waiting for the server. */
export function submitVerdict(action) {
  const ids = new Set(state.selectedIds);
  if (!ids.size) return;
  const index = state.rows.findIndex((vessel) => vessel.id === state.selectedIds.at(-1));
  const skippedRows = state.filter === "queue" ? state.rows.slice(0, index) : []; // revisited after the last row
  for (const id of ids) pendingVerdictIds.add(id);
  const next = [...state.rows.slice(index + 1), ...skippedRows].find((vessel) => !pendingVerdictIds.has(vessel.id));
  submitEdit(action).then(() => ids.forEach((id) => pendingVerdictIds.delete(id)));
  if (index >= 0) selectVessels(next ? [next.id] : []);
}

export async function submitReversal(action) {
  const vessels = await submitEdit(action, { ids: [] });
  if (vessels?.length) selectVessels([vessels[0].id]);
}

function describeWarnings() {
  const { problems, conflicts } = state.survey;
  const warnings = problems.length ? [`⚠ This survey is incomplete. ${problems.join(" ")}`] : [];
  if (conflicts.length) {
    const omittedText = conflicts.length > MAX_CONFLICT_COUNT ? " History lists the other conflicts." : "";
    warnings.push(`⚠ ${conflicts.slice(0, MAX_CONFLICT_COUNT).join(" ")}${omittedText} Undo takes back that save.`);
  }
  return warnings.join(" ");
}

/** Follow the mosaic's progress, and edits that are made in another window or in vessels.csv. */
export async function pollStatus() {
  try {
    const { revision } = state.survey;
    const status = await requestJson(`${surveyUrl}/status`);
    if (JSON.stringify(status.mosaic) !== JSON.stringify(state.survey.mosaic)) {
      state.survey.mosaic = status.mosaic;
      publish("mosaic");
    }
    const isIdle = !state.pendingEditCount && revision === state.survey.revision;
    // While a field has unsaved text, the old revision is kept, so that saving it is refused as a conflict.
    const isTyping = document.activeElement.matches("#detail input");
    if (isIdle && !isTyping && status.revision !== revision) await loadSurvey();
    showText("banner", describeWarnings());
  } catch (error) {
    showText("banner", `⚠ ${error.message}`);
  }
  setTimeout(pollStatus, POLL_INTERVAL_MS);
}
