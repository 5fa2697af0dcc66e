// Sends a form once for a double click.

export {};

/** After this long, a click is a new try. */
const PATIENCE_MS = 2_000;

let sentAt = -Infinity;

document.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement) || event.target.method !== "post") return;
  if (event.timeStamp - sentAt < PATIENCE_MS) event.preventDefault();
  else sentAt = event.timeStamp;
});
window.addEventListener("pageshow", () => void (sentAt = -Infinity));
