// Shortcuts are bound to physical key positions, so their hints show what the user's layout prints on those keys.

import { kbd } from "../dom.js";

export class KeyboardLayout {
  /** This maps a key's code, such as "KeyQ", to the character on it. */
  #characters = new Map(JSON.parse(localStorage.getItem("keyboard") ?? "[]"));

  constructor() {
    // Only Chromium reveals the layout, and only on localhost or over HTTPS. Elsewhere a key is learned when pressed.
    navigator.keyboard?.getLayoutMap().then((layout) => layout.forEach((character, code) => this.#learn(code, character)), () => {});
    addEventListener("keydown", (event) => {
      if (!event.ctrlKey && !event.metaKey && !event.altKey && !event.shiftKey) this.#learn(event.code, event.key ?? "");
    }, true);
  }

  /** Creates a `kbd` element for a letter key. It is updated if the key turns out to have another character. */
  hint(code) {
    const hint = kbd(this.#characters.get(code) ?? code.replace("Key", ""));
    hint.dataset.code = code;
    return hint;
  }

  #learn(code, key) {
    const character = key.toUpperCase();
    if (!/^Key[A-Z]$/.test(code) || [...key].length !== 1 || this.#characters.get(code) === character) return;
    this.#characters.set(code, character);
    localStorage.setItem("keyboard", JSON.stringify([...this.#characters]));
    for (const hint of document.querySelectorAll(`kbd[data-code="${code}"]`)) hint.textContent = character;
  }
}
