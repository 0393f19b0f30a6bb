// The top of the side panel in a large workspace: which photos the app shows, and the work that is running on all of them.

import { button, el, meter, setChildren } from "../dom.js";
import { formatNumber, percent, pluralise } from "../format.js";

function progressMeter(progress) {
  if (!progress) return null;
  const [stage, done, total] = progress;
  return meter(el("span.truncate", {}, stage), percent(done / total), done / total);
}

function describeContents({ is_first_sample: isFirstSample }) {
  if (isFirstSample) return "They are a random sample. Photos that were labelled earlier join them once all photos are listed.";
  return "They are a random sample, with labelled photos and search results. Apply and the exports cover every photo.";
}

/** Renders the panel into `root`, and returns a function that updates it. The buttons are kept, so no click is lost. */
export function workingSetPanel(root, session) {
  const summary = el("div");
  const jobSummary = el("div", { id: "job" });
  const send = (route) => () => session.changeIfIdle(() => session.post(route));
  const drawButton = button("", send("new-sample"), "Draw another sample");
  const stopButton = button("", send("stop-job"), "Stop");
  setChildren(root, summary, drawButton, jobSummary, stopButton);

  return () => {
    const { working_set: workingSet, job, photos: photoCount } = session.state;
    root.hidden = !workingSet;
    if (!workingSet) return;
    setChildren(summary,
      el("h3", {}, "Working set"),
      el("p", {}, `The app shows ${formatNumber(photoCount)} of ${pluralise(workingSet.total, "photo")}.`),
      el("p.muted", {}, describeContents(workingSet)),
      workingSet.is_loading && [el("p.notice", {}, "Loading the working set. You can label meanwhile."), progressMeter(workingSet.progress)]);
    drawButton.hidden = workingSet.is_loading;
    setChildren(jobSummary, job && [el("h3", {}, job.title), job.outcome ? el("p", {}, job.outcome) : progressMeter(job.progress)]);
    stopButton.hidden = !job || job.outcome !== null;
  };
}
