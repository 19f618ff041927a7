// Shows the progress of a job or an assembly.

import { getJson, post } from "./api.js";
import { createElement, createParagraph, setContent } from "./dom.js";
import { createForm } from "./forms.js";

const RETRY_DELAY_MS = 2000;
const isUnfinished = (task) => ["queued", "running"].includes(task.status);

/** Polls `path` while showing progress in `container`, and returns the task once it has ended. */
export async function waitForTask(container, task, { path, noun, stageLabels }) {
  if (!isUnfinished(task)) return task;
  const stage = createElement("p", { role: "status" });
  const progressBar = createElement("progress", { ariaLabel: "Progress" });
  // A screen reader would announce every assignment, so unchanged text is skipped.
  const showStage = (text) => stage.textContent !== text && setContent(stage, text);
  const action = () => post(`${path}/cancel`);
  const card = createElement(
    "div",
    { className: "card" },
    [stage, progressBar],
    createParagraph("muted", `You can leave this page. The ${noun} goes on.`),
    createForm({ button: `Cancel the ${noun}`, isPrimary: false, action }),
  );
  setContent(container, card);
  while (isUnfinished(task)) {
    progressBar.value = task.progress.fraction;
    showStage(`${stageLabels[task.progress.stage] ?? "Running"}…`);
    try {
      task = await getJson(path, {}, { Prefer: "wait=1" });
    } catch (error) {
      if (error.isClientError) throw error;
      showStage("The service does not answer. Still trying…");
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
    }
  }
  card.remove();
  return task;
}

/** `task` has failed or was cancelled. */
export const formatFailure = (task, noun) =>
  task.status === "failed" ? `The ${noun} failed. ${task.error}` : `The ${noun} was cancelled.`;
