// The page where the user drops photos and sees the server's predictions.

import { el, meter, setChildren } from "../dom.js";
import { percent } from "../format.js";
import { request } from "./request.js";

const health = request("/health");
const confidenceMeter = (name, confidence) => meter(el("span", {}, name), percent(confidence), confidence);

function renderVerdict({ usable, reason, confidence, view }) {
  return [confidenceMeter(usable ? "Usable" : `Not usable: ${reason}`, confidence), view && el("span", {}, `View: ${view}`)];
}

function renderPrediction(prediction) {
  return [
    prediction.unsure && el("p.notice", {}, `Unsure (${prediction.unsure_reason}): don't rely on this answer.`),
    prediction.usable === false && el("p.notice", {}, "This photo doesn't show a whole car."),
    prediction.top.map(({ name, confidence }) => confidenceMeter(name, confidence)),
  ];
}

/** Sends the files one at a time, and shows each with its result. A server that has no model only triages. */
async function uploadFiles(files) {
  const [path, render] = (await health).body.classes ? ["/predict", renderPrediction] : ["/triage", renderVerdict];
  for (const file of files) {
    const thumbnail = el("div.thumbnail", {}, el("img", { src: URL.createObjectURL(file), alt: "" }));
    const caption = el("figcaption", {}, "…");
    document.getElementById("answers").prepend(el("figure", {}, thumbnail, caption));
    const { body } = await request(path, file);
    setChildren(caption, el("b", {}, file.name), body.detail ? el("p.notice", {}, body.detail) : render(body));
  }
}

document.querySelector("input").onchange = (event) => uploadFiles([...event.target.files]);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  uploadFiles([...event.dataTransfer.files]);
});
