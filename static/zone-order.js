// Writes the editor's zones down in the order in which they are ticked.

export {};

const sequence = /** @type {HTMLInputElement | null} */ (document.querySelector("[name=zoneSequence]"));

document.getElementById("field-zones")?.addEventListener("change", ({ target }) => {
  if (!sequence || !(target instanceof HTMLInputElement)) return;
  const others = sequence.value.split(/[\s,]+/).filter((name) => name && name !== target.value);
  sequence.value = (target.checked ? [...others, target.value] : others).join(", ");
  // The draft takes note of it.
  sequence.dispatchEvent(new Event("input"));
});
