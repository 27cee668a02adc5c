// DOM helpers. Strings always become text nodes, so a user's text is never parsed as markup.

const SVG_TAGS = new Set(["svg", "rect", "circle", "text"]);
const TOAST_DURATION_MS = 7000;
let toastTimer;

export const getElement = (id) => document.getElementById(id);

/** Create an element. Function attributes are event listeners, such as `onclick`. False and null values are skipped. */
export function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  setChildren(element, ...children);
  return element;
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
}

export function createEmptyState(title, text) {
  return createElement("div", { class: "empty" }, createElement("h2", {}, title), createElement("p", {}, text));
}

/** Show `text` in the element `id`, or hide the element if `text` is empty. */
export function showText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

export function showError(error) {
  showText("toast", error.message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => showText("toast", ""), TOAST_DURATION_MS);
}

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Format an ISO 8601 time without converting it, because a flight's time has no offset. */
export const formatDate = (time) => time?.slice(0, 16).replace("T", " ") ?? "";

/** Return the largest of 1, 2, 5, 10, 20 and so on that is at most `maximum`. */
export function roundDownStep(maximum) {
  const decade = 10 ** Math.floor(Math.log10(maximum));
  return Number(([5, 2, 1].find((step) => step * decade <= maximum) * decade).toPrecision(1));
}
