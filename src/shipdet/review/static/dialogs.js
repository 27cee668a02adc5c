// The history, reference, export and help dialogs.

import { requestJson, surveyKey, surveyUrl } from "./api.js";
import { createElement, createEmptyState, formatCount, getElement, setChildren, showError, showText } from "./dom.js";
import { state } from "./store.js";

const MAX_HISTORY_ROW_COUNT = 1000;

async function showHistory() {
  const entries = await requestJson(`${surveyUrl}/history`);
  const createRow = (tag, cells) => createElement("tr", {}, cells.map((cell) => createElement(tag, {}, cell)));
  const rows = entries.slice(0, MAX_HISTORY_ROW_COUNT).map((entry) =>
    createRow("td", [new Date(entry.time).toLocaleString("sv"), entry.reviewer, entry.vessel_id, entry.text]));
  setChildren(
    getElement("history"),
    entries.length
      ? createElement("table", {}, createRow("th", ["Time", "Reviewer", "Vessel", "Change"]), rows)
      : createEmptyState("No edits yet", "The register is as the model measured it."),
    entries.length > rows.length && createElement("p", { class: "muted" }, "The exported spreadsheet has the earlier entries."),
  );
  getElement("history-dialog").showModal();
}

/** Ask for the reference lists of the survey `key`, and call `onImport` when they are stored. */
export async function showReferences(key, onImport) {
  const [dialog, form, button] = ["references-dialog", "references-form", "import-references"].map(getElement);
  form.reset();
  const names = Object.values(state.assessment.references);
  showText("references-in-use", names.length ? `In use: ${names.join(", ")}. A new file replaces the one of its kind.` : "");
  showText("references-error", "");
  showText("references-warnings", "");
  getElement("close-references").textContent = "Cancel";
  dialog.onclose = null;
  setChildren(form.elements.previous, new Option("None", ""));
  getElement("close-references").onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    Object.assign(button, { disabled: true, textContent: "Checking…" });
    try {
      showText("references-error", "");
      const { warnings } = await requestJson(`api/surveys/${key}/references`, new FormData(form));
      dialog.onclose = () => Promise.resolve(onImport()).catch(showError);
      showText("references-warnings", warnings.length ? `⚠ ${warnings.join(" ")}` : "");
      if (warnings.length) getElement("close-references").textContent = "Continue";
      else dialog.close();
    } catch (error) {
      showText("references-error", error.message);
    }
    Object.assign(button, { disabled: false, textContent: "Check" });
  };
  dialog.showModal();
  const surveys = (await requestJson("api/surveys")).filter((survey) => survey.key !== key && !survey.error);
  form.elements.previous.append(...surveys.map((survey) => new Option(survey.name, survey.key)));
}

function showExports() {
  const count = [...state.vessels.values()].filter((vessel) => vessel.status === "unreviewed").length;
  showText("exports-warning", count ? `Still to review: ${formatCount(count, "vessel")}. The report shows which are confirmed.` : "");
  showText("export-result", "");
  getElement("harbor").value ||= state.survey.name;
  getElement("exports-dialog").showModal();
}

async function createExport(button) {
  const result = getElement("export-result");
  result.classList.remove("error");
  showText("export-result", "Writing the file…");
  button.disabled = true;
  try {
    const harbor = getElement("harbor").value.trim() || null;
    const { name, path } = await requestJson(`${surveyUrl}/exports`, { ...button.dataset, harbor });
    const isReport = button.dataset.kind === "report";
    const attributes = { href: `${surveyUrl}/exports/${name}`, ...(isReport ? { target: "_blank" } : { download: "" }) };
    const link = createElement("a", attributes, isReport ? "Open it, then print with Ctrl+P" : "Download a copy");
    setChildren(result, `✓ Saved as ${path}. `, link);
  } catch (error) {
    result.classList.add("error");
    showText("export-result", error.message);
  }
  button.disabled = false;
}

function showHelp() {
  setChildren(getElement("survey-notes"), state.survey.notes.map((note) => createElement("li", {}, note)));
  getElement("help-dialog").showModal();
}

/** Connect the review screen's buttons to their dialogs. `onImport` is called when reference lists are stored. */
export function initializeDialogs(onImport) {
  getElement("show-history").onclick = () => showHistory().catch(showError);
  getElement("show-references").onclick = () => showReferences(surveyKey, onImport).catch(showError);
  getElement("show-exports").onclick = showExports;
  getElement("show-help").onclick = showHelp;
  for (const button of document.querySelectorAll("[data-kind]")) button.onclick = () => createExport(button);
}
