// The concept of the selected span, and the dialog that changes it by searching the terminology.

import { postJson } from "./api.js";
import { createElement, getElement, setText } from "./dom.js";
import { runWithErrorHandling } from "./notifications.js";
import { OptionList } from "./option_list.js";

const dialog = getElement("concept-finder");
const queryInput = getElement("concept-input");
const optionList = new OptionList(queryInput, getElement("concept-list"));
let renderedSpan = null;
let hasTerminology = true;

/** Shows the concept of the selected span of `annotation` or, if it has none, the best match of its text. */
export async function renderConcept(annotation) {
  const span = annotation?.selectedSpan;
  if (span === renderedSpan) return;
  renderedSpan = span;
  getElement("concept").hidden = true;
  if (!span || !hasTerminology) return;
  const body = span.concept_id ? { query: span.concept_id } : { query: annotation.getText(span), label: span.label };
  // project_state.js reports connection errors.
  const response = await postJson("concepts", body).catch(() => null);
  if (!response || span !== renderedSpan) return;
  hasTerminology = response.total > 0;
  setText("concept-name", describeConcept(span, response.concepts[0]));
  getElement("concept").hidden = !hasTerminology;
}

function describeConcept({ concept_id: conceptId }, match) {
  if (!conceptId) return match ? `Best match: ${match.name} (${match.concept_id})` : "No concept";
  return match?.concept_id === conceptId ? `Concept: ${match.name} (${conceptId})` : `Concept: ${conceptId}`;
}

/** Calls `setConcept(conceptId)` with the choice for the selected span of `annotation`. */
export function openConceptFinder(annotation, setConcept) {
  const span = annotation?.selectedSpan;
  if (!span || !hasTerminology) return;
  const createOption = ({ concept_id: conceptId, name, matched_name: matchedName }) => ({
    content: [name, createElement("small", {}, matchedName === name ? conceptId : `${conceptId} · ${matchedName}`)],
    onSelect: () => {
      dialog.close();
      setConcept(conceptId);
    },
  });
  const updateOptions = () =>
    runWithErrorHandling("concepts", "The terminology was not searched.", async () => {
      const query = queryInput.value;
      optionList.setOptions([], 0); // Enter must not choose a result of the previous query.
      const { concepts } = await postJson("concepts", { query, label: span.label });
      if (query === queryInput.value) optionList.setOptions(concepts.map(createOption), 0);
    });
  queryInput.value = annotation.getText(span);
  queryInput.oninput = updateOptions;
  dialog.showModal();
  queryInput.select();
  updateOptions();
}
