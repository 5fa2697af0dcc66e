// Keeps a page current: each message from the server makes htmx fetch the page and morph it in.

/** The server speaks every five seconds, so this much silence is a dead connection. */
const SILENCE_MS = 12_000;
const RETRY_MS = 1_000;
const TICK_MS = 1_000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const offline = /** @type {HTMLElement} */ (document.getElementById("offline"));
const stale = /** @type {HTMLElement} */ (document.getElementById("stale"));
/**
 * The controls that hold something of the user's.
 * @type {WeakSet<EventTarget>}
 */
const typedIn = new WeakSet();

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
  stale.hidden = true;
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
  // Text that is being copied stays still.
  const selection = document.getSelection();
  return !(node instanceof HTMLPreElement && selection && !selection.isCollapsed && selection.containsNode(node, true));
}

/**
 * @param {string} name
 * @param {Element} element
 */
function mayChangeAttribute(name, element) {
  return !["value", "checked", "selected"].includes(name) || !typedIn.has(element.closest("select") ?? element);
}

/** @param {Event} event */
function noteTyping({ target }) {
  const isUndone = target instanceof HTMLInputElement && target.type !== "checkbox" && target.value === target.defaultValue;
  if (target) typedIn[isUndone ? "delete" : "add"](target);
}

/** @param {boolean} hasFailed */
function noteRefresh(hasFailed) {
  stale.hidden = !hasFailed || !offline.hidden;
}

/** @param {Event} event */
function checkReply(event) {
  const { detail } = /** @type {CustomEvent<{ shouldSwap: boolean, serverResponse: string }>} */ (event);
  // A proxy may answer with a page of its own.
  detail.shouldSwap &&= detail.serverResponse.includes('<main id="content"');
  noteRefresh(!detail.shouldSwap);
}

if (main.hasAttribute("hx-get")) {
  Idiomorph.defaults.callbacks.beforeNodeMorphed = mayChange;
  Idiomorph.defaults.callbacks.beforeAttributeUpdated = mayChangeAttribute;
  main.addEventListener("input", noteTyping);
  main.addEventListener("htmx:beforeSwap", checkReply);
  for (const failure of ["htmx:sendError", "htmx:timeout"]) main.addEventListener(failure, () => noteRefresh(true));
  document.addEventListener("visibilitychange", connect);
  setInterval(() => offline.hidden && !document.hidden && main.querySelector("[data-ticks]") && refresh(), TICK_MS);
  // By then htmx is listening.
  if (document.readyState === "complete") connect();
  else window.addEventListener("load", connect);
}
