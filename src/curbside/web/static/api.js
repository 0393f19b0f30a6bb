// The API's documentation, drawn from its OpenAPI description, with a form that sends each request.

import { el, fill, quoted } from "./dom.js";
import { send } from "./request.js";

const [{ paths = {}, components, detail }, { token }] = await Promise.all(["/openapi.json", "/token"].map(async (path) => (await send(path)).answer));
const UNAUTHORISED = { 401: { description: "The request lacks the token." } };

const shellWord = (word) => (/^[\w@=:/.-]+$/.test(word) ? word : quoted(word));

function curlLine(path, fileName) {
  // Unless a file name is in double quotes, curl ends it at a comma or a semicolon.
  const file = fileName && (/[,;"\\]|^\s|\s$/.test(fileName) ? `"${fileName.replace(/["\\]/g, "\\$&")}"` : fileName);
  const words = ["curl", token && ["-H", `Authorization: Bearer ${token}`], file && ["-F", `file=@${file}`], location.origin + path];
  return words.filter(Boolean).flat().map(shellWord).join(" ");
}

function requestForm(path, takesPhoto) {
  const input = takesPhoto && el("input", { type: "file", required: true, ariaLabel: `Photo for ${path}` });
  const command = el("code.command");
  const submit = el("button.primary", { type: "submit" }, "Send");
  const result = el("div.response", { ariaLive: "polite" });
  const showCommand = () => fill(command, curlLine(path, takesPhoto && (input.files[0]?.name ?? "photo.jpg")));

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    fill(result, el("p.soft", {}, "Waiting for the answer…"));
    const { status, answer } = await send(path, takesPhoto ? input.files[0] : undefined);
    submit.disabled = false;
    if (status === null) fill(result, el("p.notice", {}, answer.detail));
    else fill(result, el("p", {}, el("b", {}, `Status ${status}`)), el("code", {}, JSON.stringify(answer, null, 2)));
  }

  showCommand();
  return el("form", { onsubmit, onchange: showCommand }, command, el("div.controls", {}, input, submit), result);
}

function definitions(title, described) {
  const entries = Object.entries(described).map(([name, { description }]) => [el("dt", {}, name), el("dd", {}, description)]);
  return entries.length > 0 && [el("h3", {}, title), el("dl", {}, entries)];
}

function route(path, method, { summary, requestBody, responses: { 200: success, ...refusals } }) {
  const schema = components.schemas[success.content["application/json"].schema.$ref?.split("/").pop()];
  return el("section", {},
    el("h2", {}, `${method.toUpperCase()} ${path}`), el("p.soft", {}, summary),
    requestForm(path, Boolean(requestBody)),
    definitions("Fields of the answer", schema?.properties ?? {}),
    definitions("Error statuses", { ...refusals, ...(token && UNAUTHORISED) }));
}

document.getElementById("token-notice").hidden = !token;
fill(document.getElementById("routes"), detail ? el("p", {}, detail) : Object.entries(paths).map(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => route(path, method, operation))));
