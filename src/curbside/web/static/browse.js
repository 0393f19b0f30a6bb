// Filtering, searching, and labelling whatever is picked.

import { button, count, el, empty, fill, percent, select } from "./dom.js";
import { classField } from "./picker.js";
import { change, get, report, save, session } from "./session.js";
import { pager, tile } from "./tiles.js";

const VIEWS = ["front", "rear", "left", "right", "front-left", "front-right", "rear-left", "rear-right"];

export function browseScreen(root) {
  const choice = (name, title, options) => select({ name, ariaLabel: title }, [["", title], ...options]);
  const bound = (name, value) => el("input.short", { name, type: "number", min: 0, max: 100, value, ariaLabel: `${name} confidence` });
  const values = el("datalist", { id: "field-values" });
  const form = el("form.row", {},
    el("input.grow", { name: "words", type: "search", placeholder: "Search in words: a red estate in snow", ariaLabel: "Search" }),
    choice("field", "Any field", session.state.fields), el("input", { name: "value", placeholder: "equals…", ariaLabel: "Value" }), values,
    choice("verdict", "Any verdict", [["yes", "usable"], ["no", "not usable"]]),
    choice("view", "Any view", VIEWS),
    choice("split", "Any split", ["train", "validation", "test"]),
    choice("label", "Any label", session.state.classes.map((own) => own.name)),
    choice("source", "Any source", ["person", "imported", "model", ["none", "no label"]]),
    el("label.soft", {}, "Confidence ", bound("lowest", 0), " to ", bound("highest", 100), " %"));
  form.elements.value.setAttribute("list", values.id);
  const results = el("div");
  let [like, asked] = [null, 0];

  async function load(page = 0) {
    const filters = Object.fromEntries(new FormData(form));
    const query = { ...filters, lowest: filters.lowest / 100, highest: (filters.highest || 100) / 100, like: like?.id ?? "", page };
    const own = ++asked;
    try {
      const found = await get("browse", query);
      if (own === asked) draw(found, page, Boolean(like || filters.words));
      report(null);
    } catch (error) {
      report(error);
    }
  }

  function draw({ photos, total, pages }, page, ranked) {
    const picked = new Set();
    const label = classField();
    const give = button(".primary", () => change(async () => {
      await save("answer", { photos: [...picked], label: label.chosen(), screen: "browse" }, `Saved: ${count(picked.size, "photo")}`, () => load(page));
      await load(page);
    }));
    const recount = () => fill(Object.assign(give, { disabled: !picked.size }), `Label ${picked.size} picked`);
    const tiles = photos.map((photo, at) => {
      const [best] = photo.suggestions;
      const said = photo.label !== null ? [el("b", {}, photo.label), ` ${photo.source}`] : best ? `${best.label}? ${percent(best.confidence)}` : "no label";
      return tile(photo, () => {
        if (!picked.delete(photo.id)) picked.add(photo.id);
        tiles[at].classList.toggle("picked", picked.has(photo.id));
        recount();
      }, el("div.spread", {}, el("span.clip", {}, said), button(".link", () => { like = photo; load(); }, "Similar")));
    });
    recount();
    fill(results,
      el("div.row", {}, el("b", { id: "total" }, ranked ? `The best ${count(total, "photo")}` : count(total, "photo")),
        like && button("", () => { like = null; load(); }, `Like ${like.name} ✕`), el("span.grow"), label, give),
      photos.length ? el("div.tiles", {}, tiles) : empty("No photo matches", el("p", {}, "Loosen a filter. Verdicts and views come from `curbside triage`, and splits from the latest run.")),
      pager(page, pages, load));
  }

  form.onsubmit = (event) => event.preventDefault();
  form.onchange = async ({ target }) => {
    if (target.name === "words") like = null;
    if (target.name === "field") form.elements.value.value = "";
    load();
    if (target.name === "field" && target.value) fill(values, (await get("values", { field: target.value })).map((value) => el("option", { value })));
  };
  fill(root, form, results);
  load();
  return {};
}
