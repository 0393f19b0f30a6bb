// Building elements. Strings always become text nodes, so no name is ever read as HTML.

export function el(spec, properties = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const button = (spec, onclick, ...children) => el(`button${spec}`, { type: "button", onclick }, ...children);
export const key = (name) => el("kbd", {}, name);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const empty = (title, ...advice) => el("div.empty", {}, el("h2", {}, title), ...advice);

export function bar(share) {
  const filled = el("i");
  filled.style.width = percent(Math.min(share, 1));
  return el(share >= 1 ? "div.bar.full" : "div.bar", {}, filled);
}

export function select(properties, options) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return Object.assign(el("select", {}, pairs.map(([value, text]) => el("option", { value }, text))), properties);
}

// For a command that is to be pasted into a shell.
export const quoted = (word) => (/^[\w./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
