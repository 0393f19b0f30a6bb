// Letting the model label the rest, and taking labels out.

import { button, count, el, fill, percent, quoted } from "./dom.js";
import { address, change, get, post, report, session } from "./session.js";

export function applyScreen(root) {
  const slider = el("input.grow", { type: "range", min: 50, max: 99, value: 90, ariaLabel: "Least confidence" });
  const [level, forecast, outcome] = [el("b"), el("p", { id: "forecast" }), el("p", { id: "outcome", role: "status" })];
  const task = quoted(session.task);

  async function preview() {
    const above = slider.value / 100;
    fill(level, percent(above));
    const { photos, accuracy } = await get("apply", { above });
    if (above !== slider.value / 100) return;
    fill(forecast, el("b", {}, count(photos, "photo")), " would get a label. ", accuracy
      ? `At this confidence the model is right on ${percent(accuracy.value)} (likely ${percent(accuracy.low)} to ${percent(accuracy.high)}) of ${count(accuracy.n, "photo")} kept apart.`
      : "Too few photos are kept apart yet to say how many would be right.");
  }

  slider.oninput = () => preview().catch(report);
  const apply = () => change(async () => {
    const { photos } = await post("apply", { above: slider.value / 100 });
    fill(outcome, `Model-labelled ${count(photos, "photo")}. See them in Browse, under the source “model”.`);
  });
  fill(root, el("div.sheet", {},
    el("h2", {}, "Label the rest with the model"),
    el("p.soft", {}, "They are stored as model labels. They never replace yours, and a run says so if it has to score any."),
    el("label.row", {}, "At least", slider, level, "sure"), forecast, button(".primary", apply, "Apply"), outcome,
    el("h2", {}, "Labels out and in"),
    el("p", {}, el("a", { href: address("labels.csv") }, "Download a CSV"), ", or ", el("a", { href: address("labels.csv", { with_model: true }) }, "one with model labels too"), "."),
    el("code", {}, `curbside export-labels ${task} folders/\ncurbside import-labels ${task} labels.csv\ncurbside train --label ${task}`)));
  slider.oninput();
  return { tick: preview };
}
