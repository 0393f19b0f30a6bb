// Similar photos with one suggested label: unpick the wrong ones and confirm the rest.

import { classField } from "./class_field.js";
import { button, count, el, empty, fill, key } from "./dom.js";
import { GLANCE_MILLISECONDS, ignoreRepeats } from "./repeats.js";
import { announce, change, post, report, saveAnswer, session } from "./session.js";
import { tile } from "./tiles.js";

export function gridScreen(root, undone) {
  const wanted = el("select", { ariaLabel: "Which photos", onchange: () => load().catch(report) });
  const [tiles, confirmText] = [el("div.tiles"), el("span")];
  let [photos, unpicked, field] = [[], new Set(), null];
  const ids = () => photos.map((photo) => photo.id);
  const picked = () => photos.filter((photo) => !unpicked.has(photo.id));

  function listClasses() {
    const chosen = wanted.value;
    fill(wanted, el("option", { value: "" }, "Class with the fewest labels"),
      session.state.classes.map(({ name }) => el("option", { value: name, selected: name === chosen }, name)));
  }

  async function load() {
    const grid = await post("grid", { label: wanted.value || null });
    draw(grid, []);
  }

  async function loadNext() {
    // If the next grid can't be fetched, the one that was answered must not stay there to be answered again.
    await load().catch((error) => {
      draw({ photos: [] }, []);
      throw error;
    });
    ignoreRepeats(GLANCE_MILLISECONDS.grid, Promise.allSettled([...tiles.querySelectorAll("img")].map((image) => image.decode())));
  }

  function draw(grid, unpickedIds) {
    [photos, unpicked, field] = [grid.photos, new Set(unpickedIds), classField({ value: grid.label ?? "", onEnter: confirm })];
    fill(tiles, photos.map((photo) => tile(photo, () => {
      if (!unpicked.delete(photo.id)) unpicked.add(photo.id);
      markPicks();
    })));
    markPicks();
    fill(root,
      el("div.row", {},
        photos.length > 0 && [el("h2", {}, "Are these all"), field.element, button(".primary", confirm, confirmText, key("Enter")), button("", pass, "Show others")],
        el("span.grow"), wanted),
      photos.length
        ? [el("p.soft", {}, "Click the wrong ones to leave them out. They will come up one at a time."), tiles]
        : empty("No unlabelled photos for a grid", el("p", {}, "Choose another class, or ", el("a", { href: "#label" }, "label one at a time"), ".")));
  }

  function markPicks() {
    for (const figure of tiles.children) figure.classList.toggle("unpicked", unpicked.has(figure.dataset.photo));
    fill(confirmText, `Confirm ${count(picked().length, "photo")}`);
  }

  function drop(droppedIds) {
    photos = photos.filter((photo) => !droppedIds.includes(photo.id));
    for (const figure of [...tiles.children]) if (droppedIds.includes(figure.dataset.photo)) figure.remove();
    markPicks();
    if (!photos.length) loadNext().catch(report);
  }

  function confirm() {
    change(async () => {
      await saveAnswer(picked(), { label: field.chosen(), screen: "grid", shown: ids() }, ({ changed }) => drop(changed));
      await loadNext();
    });
  }

  function pass() {
    change(() => post("pass-grid", { photos: picked().map((photo) => photo.id), shown: ids(), label: field.typed() }).then(loadNext));
  }

  listClasses();
  if (undone) draw(undone, undone.photos.map((photo) => photo.id).filter((id) => !(id in undone.picked)));
  else load().catch(report);
  return {
    held: ids,
    onClassesChanged: listClasses,
    onLost(lost) {
      announce(`${count(lost.length, "photo")} of this grid went to another tab`);
      drop(lost);
    },
    onKey(event) {
      if (event.key !== "Enter" || !photos.length || event.target.matches("button, a")) return false;
      confirm();
      return true;
    },
  };
}
