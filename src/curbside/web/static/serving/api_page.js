// The API's documentation page. It is built from the OpenAPI description, and has a form that sends each request.

import { el, setChildren } from "../dom.js";
import { shellCommand } from "../format.js";
import { request } from "./request.js";

const UNAUTHORISED = { 401: { description: "The request lacks the token." } };
const [{ body: openApi }, { body: { token } }] = await Promise.all([request("/openapi.json"), request("/token")]);

/** Returns the `curl` command for a route. It uploads `fileName` if that is given. */
function curlCommand(path, fileName) {
  const words = ["curl"];
  if (token) words.push("-H", `Authorization: Bearer ${token}`);
  if (fileName) {
    // Unless a file name is in double quotes, curl ends it at a comma or a semicolon.
    const needsQuotes = /[,;"\\]|^\s|\s$/.test(fileName);
    words.push("-F", `file=@${needsQuotes ? `"${fileName.replace(/["\\]/g, "\\$&")}"` : fileName}`);
  }
  return shellCommand([...words, location.origin + path]);
}

/** Creates the form that shows a route's `curl` command, sends the request and shows the response. */
function requestForm(path, takesPhoto) {
  const fileInput = takesPhoto && el("input", { type: "file", required: true, ariaLabel: `Photo for ${path}` });
  const command = el("code.command");
  const sendButton = el("button.primary", { type: "submit" }, "Send");
  const response = el("div.response", { ariaLive: "polite" });
  const showCommand = () => setChildren(command, curlCommand(path, takesPhoto && (fileInput.files[0]?.name ?? "photo.jpg")));

  async function send(event) {
    event.preventDefault();
    sendButton.disabled = true;
    setChildren(response, el("p.muted", {}, "Waiting for the answer…"));
    const { status, body } = await request(path, takesPhoto ? fileInput.files[0] : undefined);
    sendButton.disabled = false;
    if (status === null) setChildren(response, el("p.notice", {}, body.detail));
    else setChildren(response, el("p", {}, el("b", {}, `Status ${status}`)), el("code", {}, JSON.stringify(body, null, 2)));
  }

  showCommand();
  return el("form", { onsubmit: send, onchange: showCommand }, command, el("div.controls", {}, fileInput, sendButton), response);
}

/** Creates a titled list from an object whose values each have a `description`, or nothing if it is empty. */
function definitionList(title, definitions) {
  const entries = Object.entries(definitions).map(([name, { description }]) => [el("dt", {}, name), el("dd", {}, description)]);
  return entries.length > 0 && [el("h3", {}, title), el("dl", {}, entries)];
}

function routeSection(path, method, { summary, requestBody, responses }) {
  const { 200: success, ...errors } = responses;
  const schemaName = success.content["application/json"].schema.$ref?.split("/").pop();
  return el("section", {},
    el("h2", {}, `${method.toUpperCase()} ${path}`),
    el("p.muted", {}, summary),
    requestForm(path, Boolean(requestBody)),
    definitionList("Fields of the answer", openApi.components.schemas[schemaName]?.properties ?? {}),
    definitionList("Error statuses", { ...errors, ...(token && UNAUTHORISED) }));
}

const sections = Object.entries(openApi.paths ?? {}).map(([path, operations]) =>
  Object.entries(operations).map(([method, operation]) => routeSection(path, method, operation)));
document.getElementById("token-notice").hidden = !token;
setChildren(document.getElementById("routes"), openApi.detail ? el("p", {}, openApi.detail) : sections);
