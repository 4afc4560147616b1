// A list of tasks, such as search hits, that can be reviewed in sequence.

import { createElement } from "./dom.js";
import { openWorklist } from "./review_session.js";
import { renderLabeledText } from "./span_rendering.js";

/** Returns a list item for each of `tasks`. A click opens them as a worklist named `title`, starting at that task. */
export function createTaskRows(title, tasks, describeTask) {
  return tasks.map((task) => {
    const button = createElement(
      "button",
      { dir: "auto", onclick: () => openWorklist(title, tasks, task) },
      createElement("span", { className: "excerpt" }, renderLabeledText(task.text, task.spans)),
      createElement("small", {}, describeTask(task)),
    );
    return createElement("li", {}, button);
  });
}
