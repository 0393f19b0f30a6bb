// Letting the model label the rest, and taking labels out.

import { button, count, el, fill, percent } from "./dom.js";
import { address, announce, change, command, get, post, report, session } from "./session.js";

export function applyScreen(root) {
  const slider = el("input.grow", { type: "range", min: 50, max: 99, value: 90, ariaLabel: "Least confidence" });
  const [level, forecast, outcome] = [el("b"), el("p", { id: "forecast" }), el("p", { id: "outcome", role: "status" })];
  const applyButton = Object.assign(button(".primary", () => apply(false), "Apply"), { disabled: true });
  const applySoFar = Object.assign(button("", () => apply(true), "Use only the photos seen so far"), { hidden: true });
  const clearButton = button(".danger", clear, "Clear model labels");
  const commands = [["export-labels", session.task, "folders/"], ["import-labels", session.task, "labels.csv"], ["train", "--label", session.task]];

  async function preview() {
    const above = slider.value / 100;
    fill(level, percent(above));
    const { photos, accuracy, unseen, unseen_labelled: unseenLabelled } = await get("apply", { above });
    if (above !== slider.value / 100) return;
    applyButton.disabled = unseen > 0;
    applySoFar.hidden = !unseen || unseenLabelled > 0 || !photos;
    if (unseen) return fill(forecast, `Waiting for the model, which has yet to look at ${count(unseen, "photo")}.`);
    fill(forecast, el("b", {}, count(photos, "photo")), " would get a label. ", accuracy
      ? `At this confidence the model is right on ${percent(accuracy.value)} (likely ${percent(accuracy.low)} to ${percent(accuracy.high)}) of ${count(accuracy.n, "photo")} kept apart.`
      : "Too few photos are kept apart yet to say how many would be right.");
  }

  function reportNoChange() {
    announce("");
    fill(outcome, "No model label had to change.");
  }

  function apply(seenOnly) {
    change(async () => {
      fill(outcome, "Applying…");
      const { photos, changed } = await post("apply", { above: slider.value / 100, seen_only: seenOnly }).finally(() => fill(outcome));
      if (!changed) return reportNoChange();
      announce("Saved: model labels");
      fill(outcome, `Model-labelled ${count(photos, "photo")}. See them in Browse, under the source “model”.`);
    });
  }

  function clear() {
    change(async () => {
      const included = session.state.views ? ", including triage's verdicts" : "";
      if (!confirm(`Clear all model labels of “${session.task}”${included}? You can undo this.`)) return;
      const { photos, changed } = await post("clear-model-labels");
      if (!changed) return reportNoChange();
      announce("Saved: no model labels");
      fill(outcome, `Cleared ${count(photos, "model label")}.`);
    });
  }

  slider.oninput = () => preview().catch(report);
  fill(root, el("div.sheet", {},
    el("h2", {}, "Label the rest with the model"),
    el("p.soft", {}, "They are stored as model labels. They never replace yours, and a run says so if it has to score any."),
    el("label.row", {}, "At least", slider, level, "sure"), forecast, el("div.row", {}, applyButton, applySoFar, el("span.grow"), clearButton), outcome,
    el("h2", {}, "Labels out and in"),
    el("p", {}, el("a", { href: address("labels.csv") }, "Download a CSV"), ", or ", el("a", { href: address("labels.csv", { with_model: true }) }, "one with model labels too"), "."),
    el("code", {}, commands.map((words) => command(...words)).join("\n"))));
  slider.oninput();
  return { tick: preview };
}
