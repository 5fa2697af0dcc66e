// Keeps a page current: each message from the server makes htmx fetch the page and morph it in.

/** The server speaks every five seconds, so this much silence is a dead connection. */
const SILENCE_MS = 12_000;
const RETRY_MS = 1_000;
const TICK_MS = 1_000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const offline = /** @type {HTMLElement} */ (document.getElementById("offline"));

/** @type {EventSource | undefined} */
let source;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let timer;

function refresh() {
  main.dispatchEvent(new Event("change-seen"));
}

function disconnect() {
  source?.close();
  clearTimeout(timer);
}

function lose() {
  disconnect();
  offline.hidden = false;
  timer = setTimeout(connect, RETRY_MS);
  // If the session has ended, this is what leads to the sign-in page.
  refresh();
}

function connect() {
  disconnect();
  // A browser allows one host only six connections, so a hidden tab holds none.
  if (document.hidden) return;
  source = new EventSource(`${document.body.dataset.root}live`);
  source.onerror = lose;
  source.onmessage = () => {
    clearTimeout(timer);
    timer = setTimeout(lose, SILENCE_MS);
    offline.hidden = true;
    refresh();
  };
  timer = setTimeout(lose, SILENCE_MS);
}

/** @param {Node} node */
function mayChange(node) {
  if (node instanceof HTMLFormElement) return !("typed" in node.dataset) && !node.contains(document.activeElement);
  // Text that is being copied stays still.
  const selection = document.getSelection();
  return !(node instanceof HTMLPreElement && selection && !selection.isCollapsed && selection.containsNode(node, true));
}

if (main.hasAttribute("hx-get")) {
  Idiomorph.defaults.callbacks.beforeNodeMorphed = mayChange;
  main.addEventListener("input", ({ target }) => {
    if (target instanceof Element) target.closest("form")?.setAttribute("data-typed", "");
  });
  document.addEventListener("visibilitychange", connect);
  setInterval(() => offline.hidden && !document.hidden && main.querySelector("[data-ticks]") && refresh(), TICK_MS);
  // By then htmx is listening.
  if (document.readyState === "complete") connect();
  else window.addEventListener("load", connect);
}
