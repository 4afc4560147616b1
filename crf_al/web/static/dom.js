// Element construction and number formatting. Strings become text nodes, so corpus text is never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

/** Each entry of `properties` is set as a property or, if its name contains a dash, as an attribute. */
export function createElement(tagName, properties = {}, ...children) {
  const element = document.createElement(tagName);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  replaceChildren(element, ...children);
  return element;
}

/** Flattens arrays in `children` by one level and omits falsy values. */
export function replaceChildren(parent, ...children) {
  parent.replaceChildren(...children.flat().filter(Boolean));
}

/** Does nothing if the text is unchanged, so that a screen reader does not announce it again. */
export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
}

export const formatNumber = (number) => number.toLocaleString("en");
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
/** Returns 0.875 as "88", without a percent sign. */
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}`;
/** One decimal, as on the command line and in the report. */
export const formatF1 = (fraction) => (100 * fraction).toFixed(1);
