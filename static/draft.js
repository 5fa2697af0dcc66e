// Brings back what was typed into the editor after Back, with the version of the group that it was typed over.

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

export {};

const form = /** @type {HTMLFormElement} */ (document.querySelector("form.editor"));
const version = /** @type {HTMLInputElement} */ (form.elements.namedItem("version"));
const controls = /** @type {Control[]} */ ([...form.querySelectorAll("input:not([type=hidden]), select, textarea")]);
/** @type {Record<string, string | boolean>} */
const typed = history.state?.typed ?? {};

/** @type {(control: Control) => control is HTMLInputElement} */
const isBox = (control) => control.type === "checkbox";
/** @type {(control: Control) => string} */
const keyOf = (control) => (isBox(control) ? `${control.name}=${control.value}` : control.name);

version.value = history.state?.version ?? version.value;
for (const control of controls) {
  const value = typed[keyOf(control)];
  if (typeof value === "string") control.value = value;
  else if (value !== undefined && isBox(control)) control.checked = value;
  control.addEventListener("input", () => {
    typed[keyOf(control)] = isBox(control) ? control.checked : control.value;
    history.replaceState({ typed, version: version.value }, "");
  });
}
// The reply to a form has the same address, and must not inherit this draft.
form.addEventListener("submit", () => history.replaceState(null, ""));
