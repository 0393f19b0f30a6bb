// Keys are bound by where they lie on the keyboard, so their hints show whatever the user's layout prints there.

import { key } from "./dom.js";

const characters = new Map(JSON.parse(localStorage.getItem("keyboard") ?? "[]"));

export function keyHint(code) {
  const hint = key(characters.get(code) ?? code.replace("Key", ""));
  hint.dataset.code = code;
  return hint;
}

function learn(code, character) {
  if (!/^Key[A-Z]$/.test(code) || [...character].length !== 1 || characters.get(code) === character.toUpperCase()) return;
  characters.set(code, character.toUpperCase());
  localStorage.setItem("keyboard", JSON.stringify([...characters]));
  for (const hint of document.querySelectorAll(`kbd[data-code="${code}"]`)) hint.textContent = characters.get(code);
}

// Undo goes by the letter, as in other programs. A layout with no Latin letters uses the key where QWERTY has Z.
export function isUndoKey(event) {
  const isZ = /^[ -~]$/.test(event.key) ? event.key.toLowerCase() === "z" : event.code === "KeyZ";
  return isZ && (event.ctrlKey || event.metaKey) && !event.shiftKey && !event.altKey;
}

// Only Chromium tells the layout, and only on localhost or over HTTPS. Elsewhere each key is learned as it is pressed.
navigator.keyboard?.getLayoutMap().then((layout) => layout.forEach((character, code) => learn(code, character)), () => {});
addEventListener("keydown", (event) => {
  if (!event.ctrlKey && !event.metaKey && !event.altKey && !event.shiftKey) learn(event.code, event.key ?? "");
}, true);
