// The panel in which the selected vessels are checked and edited.

import { requestJson, surveyUrl } from "./api.js";
import { createElement, createEmptyState, formatCount, getElement, setChildren } from "./dom.js";
import { createEvidence, getEvidenceVersion, prefetchEvidence } from "./evidence.js";
import { setDrawing } from "./map.js";
import {
  STATUS_LABELS, getCurrentVessel, getRelatedId, hasOutline, listClassNames, selectVessels, state, submitEdit,
  submitVerdict, subscribe,
} from "./store.js";

const MAX_CLASS_KEY_COUNT = 9;
const panel = getElement("detail");
let evidence = { version: null, element: null };
let isRendering = false;

function createButton(label, key, onclick, attributes = {}) {
  return createElement("button", { onclick, ...attributes }, label, key && [" ", createElement("kbd", {}, key)]);
}

/** Return a labeled input that saves the `field` of the selected vessels when it changes. */
function createField(label, field, value, attributes = {}) {
  const ids = state.selectedIds;
  const input = createElement("input", { id: `field-${field}`, value: value ?? "", autocomplete: "off", ...attributes });
  input.dataset.ids = ids;
  input.onblur = () => {
    if (isRendering || input.value === input.defaultValue) return;
    if (!input.value.trim() && attributes.required) input.value = input.defaultValue;
    else submitEdit("update", { ids, [field]: input.type === "number" ? input.valueAsNumber : input.value });
    input.defaultValue = input.value;
  };
  return createElement("label", {}, label, input);
}

function createSizeField(vessel, dimension, label) {
  const [size, low, high] = ["m", "low_m", "high_m"].map((suffix) => vessel[`${dimension}_${suffix}`]);
  const measured = vessel[`measured_${dimension}_m`];
  const field = createField(`${label} (m)`, `${dimension}_m`, size, { type: "number", step: "any", min: 0, required: true });
  let hint = size ? "Entered by a reviewer" : "Not measured";
  if (low) hint = `95%: ${low.toFixed(1)} to ${high.toFixed(1)} m`;
  else if (measured) hint = `${size === measured ? "Measured" : "Corrected; was"} ${measured.toFixed(1)} m`;
  field.append(createElement("span", { class: "hint" }, hint));
  return field;
}

function createClassButtons(currentName) {
  const names = listClassNames().slice(0, MAX_CLASS_KEY_COUNT);
  const buttons = names.map((name, index) =>
    createButton(name, index + 1, () => submitEdit("update", { class_name: name }), {
      id: `class-${index + 1}`,
      "aria-pressed": String(name === currentName),
    }));
  return names.length > 1 && createElement("div", { class: "row wrap" }, buttons);
}

function createSuggestion(vessel) {
  const fields = { class_name: state.assessment.suggestions[vessel.id] };
  if (!vessel.hull_number) fields.hull_number = vessel.suggested_hull_number;
  const text = Object.values(fields).filter(Boolean).join(", ");
  return Boolean(text) && createButton(`Accept the suggestion: ${text}`, "S", () => submitEdit("update", fields), { id: "accept-suggestion" });
}

function createFacts(vessel) {
  const facts = {
    "Length class": vessel.length_class,
    Position: vessel.latitude !== undefined && `${vessel.latitude.toFixed(6)}, ${vessel.longitude?.toFixed(6)}`,
    Zone: vessel.zone_name,
    Speed: vessel.speed_m_s && `${vessel.speed_m_s.toFixed(1)} m/s`,
    Confidence: vessel.confidence && `${Math.round(vessel.confidence * 100)}%`,
    MMSI: state.assessment.findings[vessel.id]?.mmsi,
    Photos: vessel.photo_count && Array.from({ length: vessel.photo_count }, (_, index) => [
      createElement("a", { href: `${surveyUrl}/vessels/${vessel.id}/photos/${index}.jpg`, target: "_blank" }, `Photo ${index + 1}`), " ",
    ]),
  };
  const entries = Object.entries(facts).filter(([, value]) => value);
  const list = createElement("dl", { class: "facts" }, entries.map(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]));
  if (vessel.corrected || vessel.status !== "unreviewed" || vessel.hull_number || vessel.notes) {
    requestJson(`${surveyUrl}/history?vessel_id=${vessel.id}`).then(([entry]) => {
      if (entry) list.append(createElement("dt", {}, "Last edit"), createElement("dd", {}, `${entry.text} · ${entry.reviewer}`));
    }, () => {}); // the banner reports a lost connection
  }
  return list;
}

function createRelatedThumbnail(id) {
  const image = createElement("img", { src: `${surveyUrl}/vessels/${id}/thumbnail.jpg`, alt: `Vessel ${id}` });
  return createButton(image, null, () => selectVessels([id]), { class: "thumbnail", title: `Go to vessel ${id}` });
}

function createVesselDetail(vessel) {
  const version = getEvidenceVersion(vessel) + (vessel.status === "rejected");
  if (evidence.version !== version) {
    evidence = { version, element: createEvidence(vessel) };
    const next = state.rows[state.rows.indexOf(vessel) + 1];
    if (next) prefetchEvidence(next);
  }
  const title = createElement("div", { class: "row" }, createElement("h2", {}, `Vessel ${vessel.id}`),
    createElement("span", { class: `status ${vessel.status}` }, STATUS_LABELS[vessel.status]));
  if (vessel.status === "rejected") {
    return [title, evidence.element, createButton("Restore", "X", () => submitEdit("restore"), { id: "reject" }), createFacts(vessel)];
  }
  const finding = state.assessment.findings[vessel.id];
  const reasons = (vessel.status === "unreviewed" && state.reasons.get(vessel.id)) || [];
  const warnings = reasons.filter((reason) => reason.kind !== "finding").map((reason) => reason.text);
  const otherId = getRelatedId(vessel);
  const createSplitButton = (label, key, axis) =>
    createButton(label, key, () => submitEdit("split", { split_axis: axis }), { id: `split-${axis}` });
  return [
    title,
    evidence.element,
    createVerdictButtons(),
    finding && createElement("p", { class: `notice ${finding.is_violation ? "error" : finding.is_notable ? "warning" : ""}` },
      createElement("b", {}, `${finding.is_notable ? "⚑ " : ""}${finding.label}. `), finding.text),
    warnings.length > 0 && createElement("div", { class: "notice warning row" },
      createElement("p", {}, `⚠ ${warnings.join(". ")}.`), otherId && createRelatedThumbnail(otherId)),
    createElement("div", { class: "row" }, createSizeField(vessel, "length", "Length"), createSizeField(vessel, "beam", "Beam")),
    createElement("div", { class: "row" },
      createField("Class", "class_name", vessel.class_name, { list: "class-names", maxlength: 100, required: true }),
      createField("Hull number", "hull_number", vessel.hull_number, { maxlength: 100 })),
    createClassButtons(vessel.class_name),
    createSuggestion(vessel),
    createField("Notes", "notes", vessel.notes, { maxlength: 2000 }),
    createElement("div", { class: "row wrap" },
      hasOutline(vessel)
        ? [createSplitButton("Split side by side", "D", "beam"), createSplitButton("Split end to end", "E", "length")]
        : createButton("Draw its outline on the map", null, () => setDrawing(true, vessel.id)),
      otherId && createButton(`Merge with ${otherId}`, "M", () => mergeVessels([otherId, vessel.id]), { id: "merge" })),
    createFacts(vessel),
  ];
}

async function mergeVessels(ids) {
  if (await submitEdit("merge", { ids })) selectVessels(ids.slice(0, 1));
}

function createVerdictButtons() {
  return createElement("div", { class: "row fill" },
    createButton("Confirm", "Enter", () => submitVerdict("confirm"), { id: "confirm", class: "primary" }),
    createButton("Reject", "X", () => submitVerdict("reject"), { id: "reject", class: "danger" }));
}

function createSelectionDetail() {
  const ids = state.selectedIds;
  const title = createElement("h2", {}, `${formatCount(ids.length, "vessel")} selected`);
  if (ids.every((id) => state.vessels.get(id).status === "rejected")) {
    return [title, createButton("Restore", "X", () => submitEdit("restore"), { id: "reject" })];
  }
  return [
    title,
    createVerdictButtons(),
    createField("Class of all", "class_name", "", { list: "class-names", maxlength: 100, required: true }),
    createClassButtons(),
    createButton(`Merge into vessel ${ids[0]}`, "M", () => mergeVessels(ids), { id: "merge" }),
  ];
}

function renderDetail() {
  const focused = panel.contains(document.activeElement) ? document.activeElement : null;
  const vessel = getCurrentVessel();
  const isSameSelection = focused?.dataset.ids === String(state.selectedIds);
  if (focused && !isSameSelection) focused.blur();
  const [selectionStart, selectionEnd] = [focused?.selectionStart, focused?.selectionEnd];
  isRendering = true;
  if (state.selectedIds.length > 1) setChildren(panel, createSelectionDetail());
  else if (vessel) setChildren(panel, createVesselDetail(vessel));
  else setChildren(panel, createEmptyState("No vessel is selected", "Click one on the map or in the list, or press ↓ to work through the queue."));
  // The input that is being edited is kept, with its unsaved text.
  if (isSameSelection && getElement(focused.id)) {
    const replacement = getElement(focused.id);
    if (focused.value !== focused.defaultValue || focused.defaultValue === replacement.defaultValue) replacement.replaceWith(focused);
    getElement(focused.id).focus();
    if (focused.type === "text") focused.setSelectionRange(selectionStart, selectionEnd);
  }
  isRendering = false;
}

export function initializeDetail() {
  subscribe(["vessels", "selection", "assessment"], renderDetail);
  subscribe(["mosaic"], () => state.survey.mosaic.is_finished && renderDetail());
}
