// Brings back what was typed into a form: after Back, and after a sign-in or an error has come between.

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */
/** @typedef {Record<string, string | boolean>} Values */
/** @typedef {{ path: string, values: Values, wasInterrupted?: boolean }} Draft */

export {};

const KEY = `draft ${new URL(document.body.dataset.root ?? "", location.href).pathname}`;

/** @type {(control: Control) => control is HTMLInputElement} */
const isBox = (control) => control.type === "checkbox";
/** @type {(control: Control) => string} */
const keyOf = (control) => (isBox(control) ? `${control.name}=${control.value}` : control.name);
/** @type {(control: Control) => string | boolean} */
const valueOf = (control) => (isBox(control) ? control.checked : control.value);

/**
 * Reads the draft, or with an argument replaces it. It ends with the tab.
 * @param {Draft | null} [draft]
 * @returns {Draft | null}
 */
function stored(draft) {
  try {
    if (draft === undefined) return JSON.parse(sessionStorage.getItem(KEY) ?? "null");
    sessionStorage.removeItem(KEY);
    if (draft) sessionStorage.setItem(KEY, JSON.stringify(draft));
  } catch {
    // Storage is switched off, or too small for it. The form works without.
  }
  return null;
}

/**
 * The version of the group goes with what was typed over it, so that no other edit is erased.
 * @param {HTMLFormElement} form
 * @param {Draft | null} draft
 */
function watch(form, draft) {
  const controls = /** @type {Control[]} */ ([...form.querySelectorAll("input:not([type=hidden]), [name=version], select, textarea")]);
  const isResumed = form.dataset.draft === "fresh" && draft?.path === location.pathname;
  /** @type {Values} */
  const typed = isResumed ? draft.values : (history.state?.typed ?? {});
  const remember = () => history.replaceState({ typed }, "");
  for (const control of controls) {
    const value = typed[keyOf(control)];
    if (typeof value === "string") control.value = value;
    else if (value !== undefined && isBox(control) && !control.disabled) control.checked = value;
    if (control.name === "version") typed.version = control.value;
    control.addEventListener("input", () => {
      typed[keyOf(control)] = valueOf(control);
      remember();
    });
  }
  if (isResumed) {
    stored(null);
    remember();
    document.getElementById("restored")?.removeAttribute("hidden");
  }
  // The reply to a form has the same address, and must not inherit this draft.
  form.addEventListener("submit", () => history.replaceState(null, ""));
  window.addEventListener("pagehide", () => {
    if (form.dataset.draft === "fresh" && Object.keys(typed).every((key) => key === "version")) return;
    stored({ path: location.pathname, values: Object.fromEntries(controls.map((control) => [keyOf(control), valueOf(control)])) });
  });
}

// A form leaves a draft whenever it is left. The next page decides whether that was on purpose.
const left = stored();
const fate = document.querySelector("[data-drafts]")?.getAttribute("data-drafts");
const kept = left && (fate === "keep" || (left.wasInterrupted && fate !== "drop")) ? { ...left, wasInterrupted: true } : null;
stored(kept);
const form = document.querySelector("form[data-draft]");
if (form instanceof HTMLFormElement) watch(form, kept);
