// One item of a job: its flags, and the forms to change its key, annul it or accept it.

import { buildJobPath, getJson } from "../shared/api.js";
import { createDetails, createElement, createFactList, createParagraph } from "../shared/dom.js";
import { createVerdictBadge, setContent } from "../shared/dom.js";
import { createFieldGrid, createFieldset, createHint } from "../shared/fields.js";
import { createReasonField, createSelectField, createTextField } from "../shared/fields.js";
import { formatKey, joinParts } from "../shared/format.js";
import { createForm } from "../shared/forms.js";
import { createTable } from "../shared/tables.js";
import { createAdjustmentsField, renderRevisionPreview } from "./revision-preview.js";
import { createRerunForm, resubmitJob } from "./submission.js";

export async function showItem(card, job, dataset, itemId) {
  const report = await getJson(buildJobPath(job.id, "items", itemId));
  // A change applies to the latest revision, which may be later than the job's.
  const item = dataset.items.find(({ item_id }) => item_id === itemId);
  const isRevised = formatKey(item) !== formatKey(report) || item.annulled !== report.annulled;
  const suggestion = isRevised ? null : report.flags.find((flag) => flag.choice);
  const title = createElement(
    "h2",
    { tabIndex: -1 },
    `Item ${itemId} `,
    createVerdictBadge(report.verdict),
  );
  const container = createElement("div", {});
  setContent(
    container,
    createChangeForm(job, dataset, item, { suggestion, container }),
    report.flags.length > 0 && !isRevised && createAcceptanceForm(job, itemId),
  );
  setContent(
    card,
    title,
    report.flags.map((flag) => createParagraph("", flag.message)),
    report.unchecked_reason && createParagraph("", report.unchecked_reason),
    createFactList([
      ["Key in this job", formatKeyState(report)],
      ["Key now", isRevised && formatKeyState(item)],
    ]),
    renderChoiceOrders(item),
    container,
  ).hidden = false;
  title.focus();
}

const formatKeyState = (item) => joinParts([formatKey(item), item.annulled && "annulled"]);

/** For shuffled choices, shows what each booklet prints for each of the item's own choices. */
function renderChoiceOrders({ booklet_choices: orders }) {
  const entries = Object.entries(orders);
  if (!entries.length) return null;
  const choices = [...entries[0][1]].sort();
  const rows = entries.map(([booklet, order]) => [
    booklet,
    ...choices.map((choice) => [...order].sort()[order.indexOf(choice)]),
  ]);
  const text =
    "The booklets shuffle this item's choices. Every key on this page uses the letters of the " +
    "items file, and not those of a booklet. The table gives the letter that each booklet prints.";
  const headings = ["Booklet", ...choices.map((choice) => `Items file: ${choice}`)];
  return [createParagraph("caution", text), createTable("Printed letters", headings, rows)];
}

/** Returns the key as each booklet prints it, or "" if no booklet shuffles the choices. */
function formatPrintedKeys({ booklet_choices: orders }, key) {
  const formatBooklet = ([booklet, order]) => {
    const toPrinted = (choice) => [...order].sort()[order.indexOf(choice)] ?? choice;
    // A weight, as in `B=0.5`, contains no choice.
    const printedKey = key.toUpperCase().replace(/=[^|]*|\w/g, toPrinted);
    return `${printedKey} in booklet ${booklet}`;
  };
  return joinParts(Object.entries(orders).map(formatBooklet));
}

function createChangeForm(job, dataset, item, { suggestion, container }) {
  const hasKey = Boolean(formatKey(item)) || item.annulled;
  const createRadio = (label, checked) => {
    const input = createElement("input", { type: "radio", name: "change", checked });
    return createElement("label", { className: "choice" }, input, " ", label);
  };
  const rekeyRadio = createRadio("Change the key", hasKey);
  const annulRadio = createRadio(item.annulled ? "Restore the item" : "Annul the item", !hasKey);
  const booklets = Object.keys(item.booklet_keys);
  const booklet = createSelectField(
    "Booklet",
    booklets,
    booklets.length ? suggestion?.booklet : null,
  );
  const letterSource = booklets.length
    ? "Use the letters that this booklet prints."
    : Object.keys(item.booklet_choices).length > 0 && "Use the letters of the items file.";
  const hint = joinParts([letterSource, "To accept either of two answers, write A|C."], " ");
  const key = createTextField("New key", suggestion?.choice, { required: true, hint });
  const keyFields = createFieldGrid(booklets.length > 0 && booklet, key);
  const adjustments = createAdjustmentsField(dataset);
  const fields = createFieldset(
    "What should change?",
    hasKey && rekeyRadio,
    annulRadio,
    keyFields,
    adjustments,
  );
  fields.onchange = () => (keyFields.hidden = key.control.disabled = annulRadio.control.checked);
  fields.onchange();

  const renderPreview = () => {
    const change = annulRadio.control.checked
      ? { annulled: !item.annulled }
      : { key: key.read(), booklet: booklet.read() };
    const printedKeys = change.key && formatPrintedKeys(item, change.key);
    const recipients =
      dataset.rules.annulled_items === "drop" ? "Nobody" : "Everyone who was given the item";
    const notes = [
      change.key && !printedKeys && !change.booklet && `The new key is ${change.key}.`,
      change.annulled && `${recipients} gets its points.`,
      printedKeys && `The key ${change.key} of the items file is printed as ${printedKeys}.`,
      change.booklet && `The key ${change.key} is as booklet ${change.booklet} prints it.`,
    ].map((text) => text && createParagraph("", text));
    const changes = {
      changes: [{ item_id: item.item_id, ...change }],
      adjustments: adjustments.read(),
    };
    return renderRevisionPreview(job, changes, {
      notes,
      container,
      renderNextStep: () => createRerunForm(job),
    });
  };
  return createForm({ button: "Preview the change", fields, renderPreview });
}

function createAcceptanceForm(job, itemId) {
  const reason = createReasonField("Why the item is sound");
  const action = () =>
    resubmitJob(job, { accepted: { ...job.settings.accepted, [itemId]: reason.read() } });
  const hint = createHint("An accepted item keeps its flags, but no longer blocks publication.");
  const form = createForm({
    button: "Accept and run again",
    fields: [hint, reason],
    isPrimary: false,
    action,
  });
  return Object.assign(createDetails("Accept the item as it is", form), { className: "panel" });
}
