// The drop-a-photo page.

import { bar, el, fill, percent } from "./dom.js";
import { send } from "./request.js";

const health = fetch("/health").then((response) => response.json());
const share = (name, confidence) => el("div.goal", {}, el("span", {}, name), el("span.soft", {}, percent(confidence)), bar(confidence));

function described(answer) {
  if (!answer.top) return [share(answer.usable ? "Usable" : `Not usable: ${answer.reason}`, answer.confidence), answer.view && el("span", {}, `View: ${answer.view}`)];
  return [
    answer.unsure && el("p.notice", {}, `Unsure (${answer.unsure_reason}): don't rely on this answer.`),
    answer.usable === false && el("p.notice", {}, "This photo doesn't show a whole car."),
    answer.top.map((guess) => share(guess.name, guess.confidence)),
  ];
}

async function ask(files) {
  const path = (await health).classes ? "/predict" : "/triage";
  for (const file of files) {
    const caption = el("figcaption", {}, "…");
    document.getElementById("answers").prepend(el("figure", {}, el("div.face", {}, el("img", { src: URL.createObjectURL(file), alt: "" })), caption));
    const { answer } = await send(path, file);
    fill(caption, el("b", {}, file.name), answer.detail ? el("p.notice", {}, answer.detail) : described(answer));
  }
}

document.querySelector("input").onchange = (event) => ask([...event.target.files]);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  ask([...event.dataTransfer.files]);
});
