// The Apply screen, where the model labels the remaining photos and the user downloads the labels.

import { button, el, link, setChildren } from "../dom.js";
import { formatNumber, percent, pluralise } from "../format.js";

const JOB_STARTED = "Started. The side panel shows the progress and the result, and you can go on labelling.";

function describeAccuracy(accuracy) {
  if (!accuracy) return "Too few held-out photos have labels yet to say how many would be right.";
  return `At this confidence the model is right on ${percent(accuracy.value)} (likely ${percent(accuracy.low)} to `
    + `${percent(accuracy.high)}) of ${pluralise(accuracy.n, "held-out photo")}.`;
}

export function applyScreen(root, session) {
  const { taskName } = session;
  const slider = el("input.grow", { type: "range", min: 50, max: 99, value: 90, ariaLabel: "Minimum confidence" });
  const thresholdText = el("b");
  const forecast = el("p", { id: "forecast" });
  const outcome = el("p", { id: "outcome", role: "status" });
  const applyButton = Object.assign(button(".primary", () => apply(false), "Apply"), { disabled: true });
  const partialApplyButton = Object.assign(button("", () => apply(true), "Use only the photos processed so far"), { hidden: true });
  const threshold = () => slider.value / 100;
  const commands = [["export-labels", taskName, "folders/"], ["import-labels", taskName, "labels.csv"], ["train", "--label", taskName]];

  /** Shows what Apply would do at the slider's threshold, and enables it once the model has processed every photo. */
  async function updateForecast() {
    const above = threshold();
    setChildren(thresholdText, percent(above));
    const { photos, accuracy, unseen: unprocessed, unseen_labelled: unprocessedLabelled } = await session.get("apply", { above });
    if (above !== threshold()) return;
    if (session.state.working_set) return showWorkingSetForecast(photos, accuracy, unprocessedLabelled);
    applyButton.disabled = unprocessed > 0;
    partialApplyButton.hidden = !unprocessed || unprocessedLabelled > 0 || !photos;
    if (unprocessed) setChildren(forecast, `Waiting for the model, which has yet to process ${pluralise(unprocessed, "photo")}.`);
    else setChildren(forecast, el("b", {}, pluralise(photos, "photo")), " would get a label. ", describeAccuracy(accuracy));
  }

  /** In a large workspace, Apply processes the photos itself, and only the working set's result is known beforehand. */
  function showWorkingSetForecast(photos, accuracy, unprocessedLabelled) {
    const { working_set: workingSet, seen: processedCount } = session.state;
    applyButton.disabled = workingSet.is_loading || unprocessedLabelled > 0;
    partialApplyButton.hidden = applyButton.disabled || !photos;
    if (workingSet.is_loading) setChildren(forecast, "Waiting for the working set to be loaded.");
    else if (unprocessedLabelled) setChildren(forecast, `Waiting for the model, which has yet to process ${pluralise(unprocessedLabelled, "labelled photo")}.`);
    else {
      setChildren(forecast, "Apply goes through all ", el("b", {}, pluralise(workingSet.total, "photo")),
        ", and runs the model on those that it hasn't processed, which can take days without a GPU. ",
        `Of the ${formatNumber(processedCount)} processed in the working set, ${formatNumber(photos)} would get a label. `, describeAccuracy(accuracy));
    }
  }

  function showOutcome(changed, status, message) {
    session.showStatus(changed ? status : "");
    setChildren(outcome, changed ? message : "No model label had to change.");
  }

  function apply(processedOnly) {
    session.changeIfIdle(async () => {
      setChildren(outcome, "Applying…");
      const { photos, changed, started } = await session.post("apply", { above: threshold(), seen_only: processedOnly }).finally(() => setChildren(outcome));
      if (started) return setChildren(outcome, JOB_STARTED);
      showOutcome(changed, "Saved: model labels", `Model-labelled ${pluralise(photos, "photo")}. See them in Browse, under the source “model”.`);
    });
  }

  function clearModelLabels() {
    session.changeIfIdle(async () => {
      const triageWarning = session.isTriageTask ? ", including triage's verdicts" : "";
      if (!confirm(`Clear all model labels of “${taskName}”${triageWarning}? You can undo this.`)) return;
      const { photos, changed, started } = await session.post("clear-model-labels");
      if (started) return setChildren(outcome, JOB_STARTED);
      showOutcome(changed, "Saved: no model labels", `Cleared ${pluralise(photos, "model label")}.`);
    });
  }

  slider.oninput = () => updateForecast().catch(session.showError);
  setChildren(root, el("div.sheet", {},
    el("h2", {}, "Label the rest with the model"),
    el("p.muted", {}, "The answers are stored as model labels. They never replace yours, and a run says so if it has to score any."),
    el("label.row", {}, "Minimum confidence", slider, thresholdText),
    forecast,
    el("div.row", {}, applyButton, partialApplyButton, el("span.grow"), button(".danger", clearModelLabels, "Clear model labels")),
    outcome,
    el("h2", {}, "Export and import"),
    el("p", {}, link(session.url("labels.csv"), "Download a CSV"), ", or ",
      link(session.url("labels.csv", { with_model: true }), "one with model labels too"), "."),
    el("code", {}, commands.map((words) => session.cliCommand(...words)).join("\n"))));
  slider.oninput();
  return { onPoll: updateForecast };
}
