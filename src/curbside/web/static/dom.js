// Helpers that build DOM elements. Strings always become text nodes, so no class or file name is ever parsed as HTML.

/** Creates an element from a selector such as "div.row.wide", the properties to assign, and its children. */
export function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return setChildren(element, ...children);
}

/** Replaces an element's children. Arrays are flattened, and `false`, `null` and "" are left out. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Creates a button. `classes` is empty or of the form ".primary". */
export const button = (classes, onclick, ...children) => el(`button${classes}`, { type: "button", onclick }, ...children);
export const kbd = (keyName) => el("kbd", {}, keyName);
export const link = (href, text) => el("a", { href }, text);

/** Creates the message that a screen shows when it has no content. */
export const emptyState = (title, ...advice) => el("div.empty", {}, el("h2", {}, title), ...advice);

/** Creates a bar that is filled to `fraction`, under a name and a value. */
export function meter(nameElement, valueText, fraction) {
  const filling = el("i");
  filling.style.width = `${100 * Math.min(fraction, 1)}%`;
  return el("div.meter", {}, nameElement, el("span.muted", {}, valueText), el(fraction >= 1 ? "div.bar.full" : "div.bar", {}, filling));
}

/** Creates the options of a `select` from choices that are each a string or a pair of value and text. */
export function options(choices) {
  return choices.map((choice) => {
    const [value, text] = Array.isArray(choice) ? choice : [choice, choice];
    return el("option", { value }, text);
  });
}
