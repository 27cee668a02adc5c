// The start screen: earlier surveys, and the form that starts a new one.

import { requestJson } from "./api.js";
import { showReferences } from "./dialogs.js";
import { createElement, createEmptyState, formatCount, formatDate, getElement, setChildren, showError, showText } from "./dom.js";

const CHUNK_BYTES = 2 ** 24;
const POLL_INTERVAL_MS = 700;
const copiedFractions = new Map(); // by the key of each job whose files this page is uploading
let sourceFiles = [];
let finishedJobCount = -1;
let renderedJobs;

const getSuffix = (file) => file.name.slice(file.name.lastIndexOf(".")).toLowerCase();

function chooseFiles(files, suffixes) {
  sourceFiles = [...files].filter((file) => suffixes.includes(getSuffix(file)) && !file.name.startsWith("."));
  const telemetryCount = sourceFiles.filter((file) => getSuffix(file) === ".srt").length;
  const megabytes = Math.ceil(sourceFiles.reduce((sum, file) => sum + file.size, 0) / 1e6);
  const summary = `${formatCount(sourceFiles.length - telemetryCount, "file")} and ${formatCount(telemetryCount, ".SRT file")}, ${megabytes} MB`;
  showText("source-summary", sourceFiles.length ? summary : "None of these is a video, a photo or a GeoTIFF");
  getElement("new-survey").elements.name.value ||= sourceFiles[0]?.name.replace(/\.[^.]*$/, "") ?? "";
}

async function uploadFiles(key, files) {
  const totalBytes = files.reduce((sum, file) => sum + file.size, 0);
  // A card repeats file names in its directories.
  const hasRepeatedNames = new Set(files.map((file) => file.name.toLowerCase())).size < files.length;
  let copiedBytes = 0;
  for (const file of files) {
    const name = (hasRepeatedNames && file.webkitRelativePath.split("/").slice(-2).join("-")) || file.name;
    for (let offset = 0; offset < file.size && copiedFractions.has(key); offset += CHUNK_BYTES) {
      const chunk = file.slice(offset, offset + CHUNK_BYTES);
      await requestJson(`api/jobs/${key}/files?${new URLSearchParams({ name, offset })}`, chunk, "PUT");
      copiedBytes += chunk.size;
      if (copiedFractions.has(key)) copiedFractions.set(key, copiedBytes / totalBytes);
    }
  }
}

function cancelJob(key) {
  copiedFractions.delete(key);
  return requestJson(`api/jobs/${key}/cancel`, {});
}

async function startSurvey(form) {
  if (!sourceFiles.length) throw new Error("Choose the flight's files first.");
  const { name, model, camera, takeoff_height: takeoffHeight, deck_height: deckHeight } = form.elements;
  const options = { takeoff_height: takeoffHeight.value || null, deck_height: deckHeight.value || null };
  const files = [...sourceFiles, ...model.files, ...camera.files];
  const { key } = await requestJson("api/jobs", { name: name.value });
  copiedFractions.set(key, 0);
  form.reset();
  sourceFiles = [];
  showText("source-summary", "No files chosen");
  try {
    await uploadFiles(key, files);
    if (copiedFractions.has(key)) await requestJson(`api/jobs/${key}/start`, options);
    copiedFractions.delete(key);
  } catch (error) {
    if (!copiedFractions.has(key)) return; // it was canceled
    await cancelJob(key);
    throw error;
  }
}

function createJobEntry({ key, name, status, error, progress }) {
  const title = createElement("b", {}, name);
  if (status === "failed") {
    return createElement("li", {}, createElement("div", {}, title, createElement("p", { class: "notice error" }, `✕ The survey failed. ${error}`)));
  }
  const label = status === "copying" ? "Copying the files" : "Finding and measuring vessels";
  const description = createElement("p", {}, `${label}… ${progress === null ? "" : `${Math.round(progress * 100)}%`}`);
  return createElement("li", {},
    createElement("div", {}, title, description, createElement("progress", { value: progress, "aria-label": label })),
    createElement("button", { onclick: () => cancelJob(key).catch(showError) }, "Cancel"));
}

function createSurveyEntry(survey) {
  const title = createElement("b", {}, survey.name);
  if (survey.error) {
    return createElement("li", {}, createElement("div", {}, title, createElement("p", { class: "notice error" }, `✕ ${survey.error}`)));
  }
  const href = `?survey=${survey.key}`;
  const facts = [formatDate(survey.date), formatCount(survey.vessel_count, "vessel"), `${survey.confirmed_count} confirmed`];
  if (survey.is_partial) facts.push("⚠ incomplete");
  return createElement("li", {},
    createElement("div", {}, title, createElement("p", {}, facts.join(" · "))),
    createElement("button", { onclick: () => showReferences(survey.key, () => location.assign(href)).catch(showError) }, "Licenses and AIS"),
    createElement("a", { class: "button primary", href }, "Review"));
}

async function pollJobs() {
  try {
    const jobs = await requestJson("api/jobs");
    const shownJobs = jobs
      .filter((job) => !["finished", "canceled"].includes(job.status))
      .map((job) => (job.status === "copying" ? { ...job, progress: copiedFractions.get(job.key) ?? null } : job));
    if (renderedJobs !== JSON.stringify(shownJobs)) setChildren(getElement("jobs"), shownJobs.map(createJobEntry));
    renderedJobs = JSON.stringify(shownJobs);
    const count = jobs.filter((job) => job.status === "finished").length;
    if (count !== finishedJobCount) {
      const surveys = await requestJson("api/surveys");
      const emptyState = createEmptyState("No surveys yet", "Start one with the files of a flight.");
      setChildren(getElement("surveys"), surveys.length ? surveys.map(createSurveyEntry) : emptyState);
      finishedJobCount = count;
    }
    showText("banner", "");
  } catch (error) {
    showText("banner", `⚠ ${error.message}`);
  }
  setTimeout(pollJobs, POLL_INTERVAL_MS);
}

export function initializeStartScreen(settings) {
  getElement("library").textContent = settings.library;
  for (const [buttonId, inputId] of [["choose-files", "source-files"], ["choose-card", "source-directory"]]) {
    getElement(buttonId).onclick = () => getElement(inputId).click();
    getElement(inputId).onchange = (event) => chooseFiles(event.target.files, settings.source_suffixes);
  }
  getElement("new-survey").onsubmit = (event) => {
    event.preventDefault();
    startSurvey(event.target).catch(showError);
  };
  window.addEventListener("beforeunload", (event) => copiedFractions.size && event.preventDefault());
  getElement("start-screen").hidden = false;
  pollJobs();
}
