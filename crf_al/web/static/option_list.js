// A text input with a list of options that the arrow keys, Enter and the pointer choose from.

import { createElement, replaceChildren } from "./dom.js";
import { isComposing } from "./keyboard.js";

export const NO_ACTIVE_OPTION = -1;

export class OptionList {
  #input;
  #list;
  #options = [];
  #activeIndex = NO_ACTIVE_OPTION;

  constructor(input, list) {
    this.#input = input;
    this.#list = list;
    input.onkeydown = (event) => this.#handleKeyDown(event);
  }

  /** Each option is `{ content, onSelect }`. With NO_ACTIVE_OPTION, the first Enter only activates the first one. */
  setOptions(options, activeIndex) {
    this.#options = options;
    this.#activeIndex = options.length ? activeIndex : NO_ACTIVE_OPTION;
    const getId = (index) => `${this.#list.id}-${index}`;
    const createItem = ({ content, onSelect }, index) => {
      const properties = { id: getId(index), role: "option", ariaSelected: index === activeIndex, onclick: onSelect };
      return createElement("li", properties, content);
    };
    replaceChildren(this.#list, options.map(createItem));
    this.#input.setAttribute("aria-activedescendant", getId(activeIndex));
    this.#list.children[activeIndex]?.scrollIntoView({ block: "nearest" });
  }

  #handleKeyDown(event) {
    if (isComposing(event) || !["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.key === "Enter" && this.#activeIndex !== NO_ACTIVE_OPTION) {
      if (!event.repeat) this.#options[this.#activeIndex].onSelect();
      return;
    }
    const optionCount = this.#options.length;
    const index = event.key === "ArrowUp" ? Math.max(this.#activeIndex, 0) - 1 : this.#activeIndex + 1;
    this.setOptions(this.#options, (index + optionCount) % optionCount);
  }
}
