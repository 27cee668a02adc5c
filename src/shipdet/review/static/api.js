// Requests to the server. Addresses are relative, so they include the access token in the page's path.

export const surveyKey = new URLSearchParams(location.search).get("survey");
export const surveyUrl = `api/surveys/${encodeURIComponent(surveyKey)}`;

const DISCONNECTED_MESSAGE =
  "The connection to shipdet is lost. Saved edits are safe. Run “shipdet review” again, and use the page that it opens.";

const MAX_CLICK_DURATION_MS = 600;

// A response is held back during a click, which would be lost if its button were rendered again before the release.
let clickEnd = Promise.resolve();
document.addEventListener("pointerdown", () => {
  clickEnd = new Promise((resolve) => {
    document.addEventListener("pointerup", () => setTimeout(resolve), { once: true });
    setTimeout(resolve, MAX_CLICK_DURATION_MS);
  });
}, true);

/** Return the JSON response. `body` is a FormData, a Blob or a JSON value. A thrown error has the HTTP `status`. */
export async function requestJson(url, body, method = body === undefined ? "GET" : "POST") {
  const isJson = body !== undefined && !(body instanceof FormData || body instanceof Blob);
  const options = isJson ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
  const response = await fetch(url, { method, ...options }).catch(() => null);
  if (!response || response.status === 403) throw new Error(DISCONNECTED_MESSAGE);
  const content = await response.json().catch(() => ({ error: response.statusText }));
  await clickEnd;
  if (!response.ok) throw Object.assign(new Error(content.error), { status: response.status });
  return content;
}
