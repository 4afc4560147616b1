// The reviewer's name, which the browser remembers and each review records.

import { getElement } from "./dom.js";

const nameInput = getElement("reviewer");

/** Returns "" if no name is entered. */
export const getReviewerName = () => nameInput.value.trim();

nameInput.value = localStorage.getItem("reviewer") ?? "";
nameInput.oninput = () => localStorage.setItem("reviewer", nameInput.value);
