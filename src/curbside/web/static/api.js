// The API's documentation, drawn from its OpenAPI description.

import { el, fill } from "./dom.js";

const { paths, components } = await (await fetch("/openapi.json")).json();
const entry = (name, text) => el("p", {}, el("b", {}, name), " ", text);

fill(document.getElementById("routes"), Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, { summary, requestBody, responses: { 200: answer, ...refusals } }]) => {
    const schema = components.schemas[answer.content["application/json"].schema.$ref?.split("/").pop()];
    return [
      el("h2", {}, `${method.toUpperCase()} ${path}`), el("p.soft", {}, summary),
      el("code", {}, `curl ${requestBody ? "-F file=@photo.jpg " : ""}${location.origin}${path}`),
      Object.entries(schema?.properties ?? {}).map(([name, { description }]) => entry(name, description)),
      Object.entries(refusals).map(([status, { description }]) => entry(status, description)),
    ];
  })));
