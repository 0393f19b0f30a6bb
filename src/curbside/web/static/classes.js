// A task's classes: adding, describing, renaming, merging and deleting them.
// The screen is updated in place and never redrawn, so that no change discards what is being typed elsewhere on it.

import { button, count, el, fill } from "./dom.js";
import { announce, post, queueChange, session } from "./session.js";

// Shows a stored value in a field, unless the user has typed something else there.
function showStored(input, value) {
  const edited = input.value !== input.defaultValue;
  input.defaultValue = value;
  if (!edited) input.value = value;
}

// Edits are queued and not dropped, since one click can both leave a field and press a button.
const edit = (work) => queueChange(async () => {
  const message = await work();
  if (message) announce(message);
  await session.refresh();
});

function classRow(rows, initialName) {
  let name = initialName;
  const nameInput = el("input", { onchange: () => edit(rename) });
  const descriptionInput = el("input.grow", { placeholder: "What it looks like, if the name doesn't say", onchange: () => edit(describe) });
  const deleteButton = button(".danger", () => edit(remove), "Delete");

  async function rename() {
    const typed = nameInput.value;
    try {
      const { name: renamed, would_merge_into: other } = await post("rename", { old: name, new: typed });
      if (renamed) {
        rows.set(renamed, rows.get(name));
        if (renamed !== name) rows.delete(name);
        name = renamed;
        return `Renamed to ${name}`;
      }
      if (!confirm(`Merge “${name}” into “${other}”? Its labels become “${other}”.`)) return null;
      await post("rename", { old: name, new: other, merge: true });
      return `Merged into ${other}`;
    } finally {
      if (nameInput.value === typed) nameInput.value = nameInput.defaultValue = name;
    }
  }

  async function describe() {
    await post("describe", { name, description: descriptionInput.value });
    descriptionInput.defaultValue = descriptionInput.value;
    return "Saved: the description";
  }

  async function remove() {
    const stored = session.state.classes.find((other) => other.name === name);
    const byModel = stored?.by_model ? ` and ${count(stored.by_model, "model label")}` : "";
    if (!confirm(`Delete “${name}”, with its ${count(stored?.count ?? 0, "label")}${byModel}? You can undo this.`)) return null;
    await post("delete-class", { name });
    return `Deleted ${name}`;
  }

  return {
    element: el("div.row.class-row", {}, nameInput, descriptionInput, deleteButton),
    update(description) {
      showStored(nameInput, name);
      showStored(descriptionInput, description);
      [nameInput.ariaLabel, descriptionInput.ariaLabel, deleteButton.ariaLabel] = [`Name of ${name}`, `Description of ${name}`, `Delete ${name}`];
    },
  };
}

export function classesScreen(root) {
  const { views, task } = session.state;
  const [rows, list] = [new Map(), el("div")];
  const newClasses = el("textarea", { rows: 4, placeholder: "One class on each line", ariaLabel: "New classes" });
  const target = el("input.short", { type: "number", min: 1, required: true, onchange: saveTarget });
  const usableOnly = el("input", { type: "checkbox", onchange: saveUsableOnly });
  const onward = el("p", {}, el("a", { href: "#label" }, "Go on to label"));

  function add() {
    edit(async () => {
      const names = newClasses.value.split("\n").filter((line) => line.trim());
      await post("classes", { classes: Object.fromEntries(names.map((name) => [name, ""])) });
      newClasses.value = "";
      return names.length > 0 && "Saved: the classes";
    });
  }

  function saveTarget() {
    const [typed, isValid] = [target.value, target.checkValidity()];
    edit(async () => {
      try {
        if (!isValid) throw new Error("A target is a whole number, at least 1.");
        await post("target", { target: Number(typed) });
        target.defaultValue = Number(typed);
        return "Saved: the target";
      } finally {
        if (target.value === typed) target.value = target.defaultValue;
      }
    });
  }

  function saveUsableOnly() {
    const { checked } = usableOnly;
    edit(async () => {
      await post("usable-only", { usable_only: checked }).catch((error) => {
        usableOnly.checked = session.state.usable_only;
        throw error;
      });
      return `Saved: unusable photos are ${checked ? "passed over" : "included"}`;
    });
  }

  function update() {
    const { state } = session;
    const classes = views ? [] : state.classes;
    const names = new Set(classes.map(({ name }) => name));
    for (const [name, row] of rows) {
      if (names.has(name)) continue;
      rows.delete(name);
      row.element.remove();
    }
    let next = list.firstChild;
    for (const { name, description } of classes) {
      if (!rows.has(name)) rows.set(name, classRow(rows, name));
      const row = rows.get(name);
      row.update(description);
      // A row that is in its place is left there, because moving it would take the focus from its fields.
      if (row.element === next) next = next.nextSibling;
      else list.insertBefore(row.element, next);
    }
    showStored(target, state.target);
    usableOnly.checked = state.usable_only;
    onward.hidden = state.classes.length < 2;
  }

  fill(root, el("div.sheet", {},
    el("h2", {}, `Classes of “${task}”`),
    el("p.soft", {}, views
      ? "These are triage's classes, and are fixed. For others, choose “New task…” at the top."
      : "Names and descriptions give the first suggestions. Edit a name to rename its class; give it another's name to merge the two."),
    views ? el("p", {}, session.state.classes.map(({ name }) => name).join(", ")) : [list, newClasses, button(".primary", add, "Add classes")],
    el("h2", {}, "Target"),
    el("label.row", {}, target, "labels wanted for each class"),
    !views && el("label.row", {}, usableOnly, "Pass over photos that triage found unusable"),
    onward));
  update();
  return { update };
}
