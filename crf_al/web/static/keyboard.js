// Key event normalization across keyboard layouts and input methods.

const BRACKETS_BY_CODE = { BracketLeft: "[", BracketRight: "]" };
const IME_KEY_CODE = 229;

/** Returns a lowercase letter, a digit, a punctuation character, or a key name such as "ArrowLeft". */
export function normalizeKey({ key, code }) {
  const digit = /^Digit(\d)$/.exec(code)?.[1];
  if (digit && !"[]?/".includes(key)) return digit;
  const isPrintableAscii = /^[!-~]$/.test(key);
  if (isPrintableAscii) return key.toLowerCase();
  // With a Korean input method, the A key has the `key` "ㅁ" or "Process", but its `code` is still "KeyA".
  const letter = /^Key([A-Z])$/.exec(code)?.[1];
  if (letter) return letter.toLowerCase();
  return BRACKETS_BY_CODE[code] ?? (key === "Process" ? code : key);
}

/** Returns whether the event belongs to an input method's composition. Safari reports that only in `keyCode`. */
export const isComposing = (event) => event.isComposing || event.keyCode === IME_KEY_CODE;

export const isTextInputEvent = ({ target }) => target.matches("textarea, select, input:not([type=checkbox])");
