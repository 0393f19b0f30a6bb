// Similar photos with one suggested label: unpick the wrong ones and confirm the rest.

import { button, count, el, empty, fill, key, select } from "./dom.js";
import { classField } from "./picker.js";
import { browser, change, post, report, save, session } from "./session.js";
import { tile } from "./tiles.js";

export function gridScreen(root) {
  let [wanted, confirm, waiting] = ["", null, false];

  const load = () => post("grid", { browser, label: wanted || null }).then(draw, report);

  function draw(grid) {
    const unpicked = new Set();
    const label = classField(grid.label ?? "");
    const classes = [["", "Class with the fewest labels"], ...session.state.classes.map((own) => own.name)];
    const from = select({ value: wanted, ariaLabel: "Which photos", onchange: () => { wanted = from.value; load(); } }, classes);
    const words = el("span");
    const picked = () => grid.photos.map((photo) => photo.id).filter((id) => !unpicked.has(id));
    const recount = () => fill(words, `Confirm ${count(picked().length, "photo")}`);
    const tiles = grid.photos.map((photo, at) => tile(photo, () => {
      if (!unpicked.delete(photo.id)) unpicked.add(photo.id);
      tiles[at].classList.toggle("unpicked", unpicked.has(photo.id));
      recount();
    }));
    const pass = () => change(() => post("unpick", { photos: grid.photos.map((photo) => photo.id) }).then(load));
    confirm = () => change(async () => {
      const [photos, name] = [picked(), label.chosen()];
      await save("answer", { photos, label: name, screen: "grid" }, `Saved: ${count(photos.length, "photo")} as ${name}`, () => draw(grid));
      await post("unpick", { photos: [...unpicked] });
      await load();
    });
    label.onkeydown = (event) => event.key === "Enter" && label.value && confirm();
    recount();
    waiting = !tiles.length;
    fill(root,
      el("div.row", {}, !waiting && [el("h2", {}, "Are these all"), label, button(".primary", confirm, words, key("Enter")), button("", pass, "Show others")],
        el("span.grow"), from),
      waiting
        ? empty("No unlabelled photos for a grid", el("p", {}, "Choose another class, or ", el("a", { href: "#label" }, "label one at a time"), "."))
        : [el("p.soft", {}, "Click the wrong ones to leave them out. They will come up one at a time."), el("div.tiles", {}, tiles)]);
  }

  load();
  return {
    onKey(event) {
      if (event.key !== "Enter" || waiting || event.target.matches("button, a")) return false;
      confirm?.();
      return true;
    },
  };
}
