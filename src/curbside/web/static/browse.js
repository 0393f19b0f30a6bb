// Finding photos, labelling those that are picked, and opening one to correct it.

import { classField } from "./class_field.js";
import { button, count, el, empty, fill, key, percent } from "./dom.js";
import { photoEditor } from "./editor.js";
import { filterForm } from "./filters.js";
import { GLANCE_MILLISECONDS, ignoreRepeats } from "./repeats.js";
import { announce, change, command, get, post, report, saveAnswer } from "./session.js";
import { labelWithReason, pager, tile } from "./tiles.js";

// These outlive the screen. `picks` maps each picked photo to the version of its label that was shown.
const picks = new Map();
let [filters, similarTo, page] = [{}, null, 0];

function labelText(photo) {
  const { label, source, suggestions: [best] } = photo;
  if (label !== null) return [el("b", {}, labelWithReason(photo)), ` ${source}`];
  return best ? `${best.label}? ${percent(best.confidence)}` : "no label";
}

export function browseScreen(root, undone) {
  const form = filterForm(filters, (changed) => {
    if (changed === "words") similarTo = null;
    goTo(0);
  });
  const field = classField({ onEnter: labelPicks });
  const labelButton = button(".primary", labelPicks);
  const [summary, pickButtons, results, tiles] = [el("span.inline"), el("span.inline"), el("div"), el("div.tiles")];
  const undoneTiles = el("div.undone-photos", { hidden: !undone });
  const list = el("div", {}, undoneTiles, form.element,
    el("div.row.toolbar", {}, summary, pickButtons, el("span.grow"), field.element, labelButton), results);
  const currentLabel = el("span", { id: "current-label" });
  const editor = photoEditor("browse", correct);
  const enlarged = el("div.enlarged", { hidden: true },
    el("div.row", {}, button("", close, "Back ", key("Esc")), button(".step", () => open(opened - 1), "Previous ", key("←")),
      button(".step", () => open(opened + 1), "Next ", key("→")), currentLabel),
    editor.element);
  let [photos, total, requests, lastClicked, opened] = [[], 0, 0, null, null];

  function query() {
    filters = form.values();
    return { ...filters, lowest: filters.lowest / 100, highest: (filters.highest || 100) / 100, like: similarTo?.id ?? "" };
  }

  async function load() {
    const request = ++requests;
    const found = await get("browse", { ...query(), page });
    if (request !== requests) return;
    if (found.photos.length || !page) return draw(found);
    page = Math.max(0, found.pages - 1); // Labelling has emptied the last page.
    await load();
  }

  function goTo(wantedPage) {
    page = wantedPage;
    undoneTiles.hidden = true;
    load().then(() => report(null), report);
  }

  function findSimilar(photo) {
    similarTo = photo;
    goTo(0);
  }

  function draw(found) {
    [photos, total, lastClicked] = [found.photos, found.total, null];
    for (const photo of photos) if (picks.has(photo.id)) picks.set(photo.id, photo.version);
    fill(tiles, photos.map((photo, position) => tile(photo, (event) => pick(position, event.shiftKey),
      el("span.clip", {}, labelText(photo)),
      el("div.spread", {}, button(".link", () => openFromList(position), "Open"), button(".link", () => findSimilar(photo), "Similar")))));
    fill(summary, el("b", { id: "total" }, `${similarTo || filters.words ? "The best " : ""}${count(total, "photo")}`),
      similarTo && button("", () => findSimilar(null), `Like ${similarTo.name} ✕`));
    fill(results,
      photos.length ? tiles : empty("No photo matches",
        el("p", {}, "Loosen a filter. Splits come from the latest run, and verdicts and views from:"), el("code", {}, command("triage"))),
      pager(page, found.pages, goTo));
    markPicks();
  }

  function markPicks() {
    for (const figure of tiles.children) figure.classList.toggle("picked", picks.has(figure.dataset.photo));
    const elsewhere = picks.size - photos.filter((photo) => picks.has(photo.id)).length;
    labelButton.disabled = !picks.size;
    fill(labelButton, `Label ${picks.size.toLocaleString("en")} picked`);
    fill(pickButtons,
      photos.length > 0 && button(".link", () => setPicked(photos, true), "Pick this page"),
      total > photos.length && button(".link", () => change(pickAll), `Pick all ${total.toLocaleString("en")}`),
      picks.size > 0 && button(".link", () => setPicked([...picks.keys()].map((id) => ({ id })), false), "Clear picks"),
      elsewhere > 0 && el("span.soft", { id: "picked-elsewhere" }, `${elsewhere.toLocaleString("en")} picked but not shown here`));
  }

  function setPicked(changed, isPicked) {
    for (const { id, version } of changed) isPicked ? picks.set(id, version) : picks.delete(id);
    markPicks();
  }

  function pick(position, extendsRange) {
    const start = extendsRange ? lastClicked ?? position : position;
    setPicked(photos.slice(Math.min(start, position), Math.max(start, position) + 1), !picks.has(photos[position].id));
    lastClicked = position;
  }

  async function pickAll() {
    const matches = Object.entries(await get("matches", query())).map(([id, version]) => ({ id, version }));
    // Photos that are on screen keep the version that is shown.
    setPicked([...matches, ...photos], true);
    if (matches.length < total) announce(`Picked the first ${count(matches.length, "photo")}, the most for one answer`);
  }

  // Picks may be out of sight, so the user is asked before they replace a person's or imported labels.
  async function mayReplaceLabels(label) {
    const labelled = [...picks].filter(([, version]) => version).map(([id]) => id);
    const replaced = labelled.length && await post("replaced-labels", { photos: labelled, label });
    return !replaced || confirm(`Label ${count(picks.size, "photo")} as “${label}”? `
      + `This changes ${count(replaced, "existing label")}, given by a person or imported. You can undo this.`);
  }

  function labelPicks() {
    change(async () => {
      const label = field.chosen();
      if (!await mayReplaceLabels(label)) return announce("Nothing was labelled");
      const unpickChanged = ({ changed }) => {
        for (const id of changed) picks.delete(id);
        return load();
      };
      await saveAnswer([...picks].map(([id, version]) => ({ id, version })), { label, screen: "browse" }, unpickChanged);
      picks.clear();
      undoneTiles.hidden = true;
      await load();
    });
  }

  function open(position) {
    if (!photos[position]) return;
    [opened, list.hidden, enlarged.hidden] = [position, true, false];
    fill(currentLabel, photos[position].label === null ? "No label" : ["Label: ", labelText(photos[position])]);
    editor.show(photos[position]);
  }

  function openFromList(position) {
    open(position);
    ignoreRepeats(GLANCE_MILLISECONDS.list);
  }

  function close() {
    [list.hidden, enlarged.hidden] = [false, true];
    editor.show(null);
    tiles.children[opened]?.scrollIntoView({ block: "center" });
    opened = null;
  }

  async function correct(photo, answer) {
    await saveAnswer([photo], answer, ({ photos: [current] }) => {
      Object.assign(photo, current);
      open(opened);
    });
    undoneTiles.hidden = true;
    await load().finally(close);
    ignoreRepeats(GLANCE_MILLISECONDS.list);
  }

  if (undone) {
    const restored = Object.entries(undone.picked);
    if (restored.length > 1 && !picks.size) for (const [id, version] of restored) picks.set(id, version);
    fill(undoneTiles, el("b", {}, `Undone for ${count(restored.length, "photo")}`),
      el("div.strip", {}, undone.photos.map((photo) => tile(photo, null, el("span.clip", {}, labelText(photo))))));
  }
  fill(root, list, enlarged);
  markPicks();
  load().catch(report);
  return {
    onKey(event) {
      if (opened === null) return false;
      const action = { Escape: close, ArrowLeft: () => open(opened - 1), ArrowRight: () => open(opened + 1) }[event.key];
      if (!action) return editor.onKey(event);
      action();
      return true;
    },
  };
}
