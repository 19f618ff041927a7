// Form submission, previews and error messages.

import { createElement, createParagraph, setContent, showAndFocus } from "./dom.js";

export function createErrorBox(error) {
  const lines = error.faults?.length > 1 ? error.faults.map(formatFault) : [error.message];
  const properties = { className: "danger", role: "alert" };
  return createElement(
    "div",
    properties,
    lines.map((line) => createParagraph("", line)),
  );
}

const formatFault = (fault) => (fault.field ? `${fault.field}: ${fault.message}` : fault.message);

/** Runs `action` on submission unless it is already running, and shows its error in `outcome`. */
export function handleSubmit(form, outcome, action) {
  // A browser cannot focus an invalid control inside a closed <details>.
  form.addEventListener(
    "invalid",
    ({ target }) => target.closest("details")?.toggleAttribute("open", true),
    true,
  );
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    const status = createElement("p", { className: "muted", role: "status" }, "One moment…");
    setContent(outcome, status);
    try {
      await action();
    } catch (error) {
      showAndFocus(outcome, createErrorBox(error));
    } finally {
      status.remove();
      form.ariaBusy = "false";
    }
  });
}

/**
 * Shows the result of `renderPreview` in `outcome`. An edit discards the preview, even a pending
 * one, so that a confirmed request always matches the form.
 */
export function handlePreview(form, outcome, renderPreview) {
  let editCount = 0;
  form.addEventListener("input", () => {
    editCount += 1;
    setContent(outcome);
  });
  handleSubmit(form, outcome, async () => {
    const initialEditCount = editCount;
    const content = await renderPreview();
    if (editCount === initialEditCount) showAndFocus(outcome, content);
  });
}

/**
 * Creates a form with one button. Pass `action`, which takes the element for its outcome, or
 * `renderPreview`, as for `handlePreview`.
 */
export function createForm({ button, fields = [], isPrimary = true, action, renderPreview }) {
  const outcome = createElement("div", { className: "outcome" });
  const submit = createElement("button", { className: isPrimary ? "primary" : "" }, button);
  const form = createElement("form", {}, fields, createParagraph("", submit));
  if (renderPreview) handlePreview(form, outcome, renderPreview);
  else handleSubmit(form, outcome, () => action(outcome));
  return createElement("div", {}, form, outcome);
}
