// The panel beside every screen, with the live accuracy, the labels of each class, and any background errors.

import { el, meter } from "../dom.js";
import { formatNumber, percent, pluralise } from "../format.js";

const MAX_UNSORTED_CLASSES = 30; // In a longer list, the classes that have the fewest labels come first.

function explainAccuracy(accuracy, labelCount) {
  if (accuracy) return `Likely ${percent(accuracy.low)} to ${percent(accuracy.high)}, from ${pluralise(accuracy.n, "random held-out photo")}.`;
  if (labelCount > 60) return "It is not known yet, because fewer than five of the random held-out photos have labels.";
  return "It is shown after about 30 labels, and is measured on random held-out photos.";
}

/** Returns the panel's children for a response of /api/state. */
export function renderProgress(state) {
  const { accuracy, classes, target, photos: photoCount, wanted: inScopeCount, seen: embeddedCount, problems: errors } = state;
  const labelCount = classes.reduce((sum, { count }) => sum + count, 0);
  const listedClasses = classes.length > MAX_UNSORTED_CLASSES ? classes.toSorted((a, b) => a.count - b.count) : classes;
  return [
    errors.map((message) => el("p.notice", {}, message)),
    embeddedCount < inScopeCount && !errors.length && el("p.notice", {},
      `The model has processed ${formatNumber(embeddedCount)} of ${pluralise(inScopeCount, "photo")}. You can label meanwhile.`),
    el("h3", {}, "Live accuracy"),
    el("b.metric", { id: "accuracy" }, accuracy ? percent(accuracy.value) : "–"),
    el("p.muted", {}, explainAccuracy(accuracy, labelCount)),
    el("h3", {}, state.working_set ? "Progress in the working set" : "Progress"),
    el("p", { id: "labelled" }, `${formatNumber(labelCount)} of ${pluralise(photoCount, "photo")} labelled`),
    state.by_model > 0 && el("p.muted", {}, `${formatNumber(state.by_model)} more are model-labelled.`),
    inScopeCount < photoCount && el("p.muted", {}, `This task excludes ${pluralise(photoCount - inScopeCount, "unusable photo")}.`),
    listedClasses.map(({ name, count }) =>
      meter(el("span.truncate", { title: name }, name), `${formatNumber(count)}/${target}`, count / target)),
  ];
}
