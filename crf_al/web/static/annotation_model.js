// The editable state of one task: its spans, selection and undo stack.
// A range is `{ start, end }` in code points, end exclusive, as on the server. A `direction` is 1 or -1.
// A unit is a token or, if `byCharacter` is true, a character other than white space.

export const rangesOverlap = (first, second) => first.start < second.end && second.start < first.end;
export const isSameRange = (first, second) => first.start === second.start && first.end === second.end;
export const compareByOffsets = (first, second) => first.start - second.start || first.end - second.end;
const isSameSpan = (first, second) => isSameRange(first, second) && first.label === second.label;

const graphemeSegmenter = new Intl.Segmenter();

export class Annotation {
  #tokens;
  #characters;
  #extendsBackward = false;
  #redoStack = [];
  /** The submission or skip whose undo restored this annotation, as `{ spans, isSkip }`. An edit resets it. */
  undoneAction = null;

  /** `task` is the server's JSON for one text. The constructor also accepts the result of `toJSON`. */
  constructor({ task, spans = task.spans, undoStack = [] }) {
    this.task = task;
    this.spans = spans;
    this.undoStack = undoStack;
    this.selection = null;
    this.codePoints = [...task.text];
    this.#tokens = task.tokens.map(([start, end]) => ({ start, end }));
    this.cells = this.#computeCells();
    this.#characters = this.cells.filter((cell) => this.getText(cell).trim());
  }

  toJSON() {
    return { task: this.task, spans: this.spans, undoStack: this.undoStack };
  }

  /** The spans that only some committee members predicted. Each `score` is a fraction of the votes. */
  get disputedSpans() {
    return this.task.doubts;
  }

  get isEdited() {
    const originalSpans = this.task.spans;
    if (this.spans.length !== originalSpans.length) return true;
    const isUnchanged = (span, original) => isSameSpan(span, original) && span.concept_id == original.concept_id;
    return this.spans.some((span, index) => !isUnchanged(span, originalSpans[index]));
  }

  get canRedoEdit() {
    return this.#redoStack.length > 0;
  }

  get labels() {
    return [...this.task.spans, ...this.disputedSpans, ...this.spans].map((span) => span.label);
  }

  get selectedSpan() {
    return this.selection && this.spans.find((span) => isSameRange(span, this.selection));
  }

  getText({ start, end }) {
    return this.codePoints.slice(start, end).join("");
  }

  hasSpan(span) {
    return this.spans.some((otherSpan) => isSameSpan(otherSpan, span));
  }

  /** Returns `range` widened to whole units and trimmed of white space, or null if it overlaps no unit. */
  snapToUnits(range, byCharacter) {
    const units = this.#findOverlappingUnits(range, byCharacter);
    return units.length ? { start: units[0].start, end: units.at(-1).end } : null;
  }

  setSelection(range) {
    this.selection = range && { start: range.start, end: range.end };
    this.#extendsBackward = false;
  }

  /** Selects the adjacent span or unlabeled unit. Without a selection, it selects the first or last one. */
  moveSelection(direction, byCharacter) {
    const isUnlabeled = (unit) => !this.spans.some((span) => rangesOverlap(span, unit));
    const unlabeledUnits = this.#getUnits(byCharacter).filter(isUnlabeled);
    this.#selectAdjacentRange([...unlabeledUnits, ...this.spans].sort(compareByOffsets), direction);
  }

  selectAdjacentSpan(direction) {
    this.#selectAdjacentRange(this.spans, direction);
  }

  /** Moves the end of a selected span. Any other selection moves the edge at which it was first extended. */
  extendSelection(direction, byCharacter) {
    if (!this.selection) return this.moveSelection(direction, byCharacter);
    const isSingleUnit = this.#findOverlappingUnits(this.selection, byCharacter).length === 1;
    if (isSingleUnit) this.#extendsBackward = direction < 0;
    const edge = this.#extendsBackward && !this.selectedSpan ? "start" : "end";
    this.moveSelectionEdge(edge, direction, byCharacter);
  }

  /** Moves `edge`, "start" or "end", by one unit, and resizes the selected span with it. */
  moveSelectionEdge(edge, direction, byCharacter) {
    if (!this.selection) return;
    const offsets = this.#getUnits(byCharacter).map((unit) => unit[edge]);
    const currentOffset = this.selection[edge];
    const newOffset =
      direction > 0
        ? offsets.find((offset) => offset > currentOffset)
        : offsets.findLast((offset) => offset < currentOffset);
    const range = { ...this.selection, [edge]: newOffset };
    if (newOffset === undefined || range.start >= range.end) return;
    if (this.selectedSpan) this.addSpan({ ...range, label: this.selectedSpan.label }, this.selectedSpan);
    else this.selection = range;
  }

  /** Adds and selects a span, removing `replacedSpan` and every span that it overlaps. */
  addSpan({ start, end, label }, replacedSpan = null) {
    const newSpan = { start, end, label };
    if (!this.hasSpan(newSpan)) {
      const remainingSpans = this.spans.filter((span) => span !== replacedSpan && !rangesOverlap(span, newSpan));
      this.#setSpans([...remainingSpans, newSpan]);
    }
    this.setSelection(newSpan);
  }

  removeOverlappingSpans(range) {
    const remainingSpans = this.spans.filter((span) => !rangesOverlap(span, range));
    if (remainingSpans.length < this.spans.length) this.#setSpans(remainingSpans);
  }

  toggleSpan(span) {
    if (this.hasSpan(span)) this.removeOverlappingSpans(span);
    else this.addSpan(span);
  }

  setSelectedConcept(conceptId) {
    const { selectedSpan } = this;
    this.#setSpans(this.spans.map((span) => (span === selectedSpan ? { ...span, concept_id: conceptId } : span)));
  }

  /** `newNames` maps a label to its new name, or to null to remove its spans. Other labels stay. */
  renameLabels(newNames) {
    const renameSpan = (span) => (newNames.has(span.label) ? { ...span, label: newNames.get(span.label) } : span);
    const renameSpans = (spans) => spans.map(renameSpan).filter((span) => span.label);
    this.task = { ...this.task, spans: renameSpans(this.task.spans), doubts: renameSpans(this.task.doubts) };
    this.spans = renameSpans(this.spans);
    this.undoStack = this.undoStack.map(renameSpans);
    this.#redoStack = this.#redoStack.map(renameSpans);
  }

  /** Returns a description of the undone edit. */
  undoEdit() {
    this.#redoStack.push(this.spans);
    return this.#restoreSpans(this.undoStack.pop());
  }

  /** Returns a description of the redone edit. */
  redoEdit() {
    this.undoStack.push(this.spans);
    return this.#restoreSpans(this.#redoStack.pop());
  }

  #restoreSpans(spans) {
    const findExtraSpan = (first, second) => first.find((span) => !second.some((other) => isSameSpan(span, other)));
    const changedSpan = findExtraSpan(this.spans, spans) ?? findExtraSpan(spans, this.spans);
    this.spans = spans;
    this.setSelection(null);
    return changedSpan ? `the edit of “${this.getText(changedSpan)}”` : "the last edit";
  }

  /** Returns the smallest selectable ranges: grapheme clusters, split further at token and span boundaries. */
  #computeCells() {
    const boundaries = new Set([0]);
    let offset = 0;
    for (const { segment } of graphemeSegmenter.segment(this.task.text)) {
      offset += [...segment].length;
      boundaries.add(offset);
    }
    for (const { start, end } of [...this.#tokens, ...this.task.spans, ...this.spans]) boundaries.add(start).add(end);
    const sortedBoundaries = [...boundaries].sort((first, second) => first - second);
    return sortedBoundaries.slice(1).map((end, index) => ({ start: sortedBoundaries[index], end }));
  }

  #getUnits(byCharacter) {
    return byCharacter ? this.#characters : this.#tokens;
  }

  #findOverlappingUnits(range, byCharacter) {
    return this.#getUnits(byCharacter).filter((unit) => rangesOverlap(unit, range));
  }

  #selectAdjacentRange(sortedRanges, direction) {
    const { start, end } = this.selection ?? { start: Infinity, end: 0 };
    const adjacentRange =
      direction > 0
        ? sortedRanges.find((range) => range.start >= end)
        : sortedRanges.findLast((range) => range.end <= start);
    if (adjacentRange) this.setSelection(adjacentRange);
  }

  #setSpans(spans) {
    this.undoStack.push(this.spans);
    this.#redoStack = [];
    this.undoneAction = null;
    this.spans = spans.sort(compareByOffsets);
  }
}
