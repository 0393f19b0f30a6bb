// The Classes screen, where the user adds, describes, renames, merges and deletes a task's classes.
// It is updated in place and never rendered again, so that no change discards what is being typed elsewhere on it.

import { button, el, link, setChildren } from "../dom.js";
import { pluralise } from "../format.js";

/** Shows a stored value in an input, unless the user has typed something else there. */
function showStoredValue(input, value) {
  const isEdited = input.value !== input.defaultValue;
  input.defaultValue = value;
  if (!isEdited) input.value = value;
}

/**
 * Runs `edit`, shows the status message that it returns, if any, and refreshes the task's state.
 * Edits are queued and never dropped, since one click can both leave an input and press a button.
 */
function enqueueEdit(session, edit) {
  session.enqueueChange(async () => {
    const status = await edit();
    if (status) session.showStatus(status);
    await session.refreshState();
  });
}

/** Creates the row that edits one class. `rowsByName` holds every row, and this one moves within it when renamed. */
function classRow(session, rowsByName, initialName) {
  let name = initialName;
  const nameInput = el("input", { onchange: () => enqueueEdit(session, renameClass) });
  const descriptionInput = el("input.grow", {
    placeholder: "What it looks like, if the name doesn't say",
    onchange: () => enqueueEdit(session, saveDescription),
  });
  const deleteButton = button(".danger", () => enqueueEdit(session, deleteClass), "Delete");

  async function renameClass() {
    const typedName = nameInput.value;
    try {
      const { name: newName, would_merge_into: mergeTarget } = await session.post("rename", { old: name, new: typedName });
      if (newName) {
        rowsByName.set(newName, rowsByName.get(name));
        if (newName !== name) rowsByName.delete(name);
        name = newName;
        return `Renamed to ${name}`;
      }
      if (!confirm(`Merge “${name}” into “${mergeTarget}”? Its labels become “${mergeTarget}”.`)) return null;
      await session.post("rename", { old: name, new: mergeTarget, merge: true });
      return `Merged into ${mergeTarget}`;
    } finally {
      if (nameInput.value === typedName) nameInput.value = nameInput.defaultValue = name;
    }
  }

  async function saveDescription() {
    await session.post("describe", { name, description: descriptionInput.value });
    descriptionInput.defaultValue = descriptionInput.value;
    return "Saved: the description";
  }

  async function deleteClass() {
    const { count = 0, by_model: modelCount = 0 } = session.state.classes.find((entry) => entry.name === name) ?? {};
    const modelLabels = modelCount ? ` and ${pluralise(modelCount, "model label")}` : "";
    if (!confirm(`Delete “${name}”, with its ${pluralise(count, "label")}${modelLabels}? You can undo this.`)) return null;
    await session.post("delete-class", { name });
    return `Deleted ${name}`;
  }

  return {
    element: el("div.row.class-row", {}, nameInput, descriptionInput, deleteButton),
    update(description) {
      showStoredValue(nameInput, name);
      showStoredValue(descriptionInput, description);
      nameInput.ariaLabel = `Name of ${name}`;
      descriptionInput.ariaLabel = `Description of ${name}`;
      deleteButton.ariaLabel = `Delete ${name}`;
    },
  };
}

export function classesScreen(root, session) {
  const rowsByName = new Map();
  const rowList = el("div");
  const newClassesInput = el("textarea", { rows: 4, placeholder: "One class on each line", ariaLabel: "New classes" });
  const targetInput = el("input.short", { type: "number", min: 1, required: true, onchange: saveTarget });
  const usableOnlyCheckbox = el("input", { type: "checkbox", onchange: saveUsableOnly });
  const labelScreenLink = el("p", {}, link("#label", "Start labelling"));

  function addClasses() {
    enqueueEdit(session, async () => {
      const names = newClassesInput.value.split("\n").filter((line) => line.trim());
      await session.post("classes", { classes: Object.fromEntries(names.map((name) => [name, ""])) });
      newClassesInput.value = "";
      return names.length > 0 && "Saved: the classes";
    });
  }

  function saveTarget() {
    const typedTarget = targetInput.value;
    const isValid = targetInput.checkValidity();
    enqueueEdit(session, async () => {
      try {
        if (!isValid) throw new Error("The target must be a whole number, at least 1.");
        await session.post("target", { target: Number(typedTarget) });
        targetInput.defaultValue = Number(typedTarget);
        return "Saved: the target";
      } finally {
        if (targetInput.value === typedTarget) targetInput.value = targetInput.defaultValue;
      }
    });
  }

  function saveUsableOnly() {
    const { checked } = usableOnlyCheckbox;
    enqueueEdit(session, async () => {
      await session.post("usable-only", { usable_only: checked }).catch((error) => {
        usableOnlyCheckbox.checked = session.state.usable_only;
        throw error;
      });
      return `Saved: unusable photos are ${checked ? "excluded" : "included"}`;
    });
  }

  /** Adds, removes and reorders rows to match the task's state, and shows the stored settings. */
  function showState() {
    const { state } = session;
    const editableClasses = session.isTriageTask ? [] : state.classes;
    const names = new Set(editableClasses.map(({ name }) => name));
    for (const [name, row] of rowsByName) {
      if (names.has(name)) continue;
      rowsByName.delete(name);
      row.element.remove();
    }
    let nextElement = rowList.firstChild;
    for (const { name, description } of editableClasses) {
      if (!rowsByName.has(name)) rowsByName.set(name, classRow(session, rowsByName, name));
      const row = rowsByName.get(name);
      row.update(description);
      // A row that is already in position is left there, because moving it would take the focus from its inputs.
      if (row.element === nextElement) nextElement = nextElement.nextSibling;
      else rowList.insertBefore(row.element, nextElement);
    }
    showStoredValue(targetInput, state.target);
    usableOnlyCheckbox.checked = state.usable_only;
    labelScreenLink.hidden = state.classes.length < 2;
  }

  const classSection = session.isTriageTask
    ? [
      el("p.muted", {}, "These are triage's classes, and are fixed. For others, choose “New task…” at the top."),
      el("p", {}, session.classNames.join(", ")),
    ]
    : [
      el("p.muted", {}, "Names and descriptions give the first suggestions. Edit a name to rename its class; give it another's name to merge the two."),
      rowList, newClassesInput, button(".primary", addClasses, "Add classes"),
    ];
  setChildren(root, el("div.sheet", {},
    el("h2", {}, `Classes of “${session.taskName}”`),
    classSection,
    el("h2", {}, "Target"),
    el("label.row", {}, targetInput, "labels wanted for each class"),
    !session.isTriageTask && el("label.row", {}, usableOnlyCheckbox, "Exclude photos that triage found unusable"),
    labelScreenLink));
  showState();
  return { onStateChange: showState };
}
