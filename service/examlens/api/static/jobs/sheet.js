// Corrects one candidate's sheet and ratings, or adds a late sheet.

import { buildPath, getJson } from "../shared/api.js";
import { createElement, createParagraph, setContent } from "../shared/dom.js";
import { createCheckbox, createFieldGrid, createFieldset, createHint } from "../shared/fields.js";
import { createNumberField, createRowList, createSelectField } from "../shared/fields.js";
import { createTextField } from "../shared/fields.js";
import { joinParts } from "../shared/format.js";
import { createForm } from "../shared/forms.js";
import { createAdjustmentsField, renderRevisionPreview } from "./revision-preview.js";
import { createFrozenRerunForm, createRerunForm } from "./submission.js";

export function createSheetForm(job, dataset) {
  const idField = createTextField("Id on the sheet", null, { required: true });
  const isLate = createCheckbox("This is a late sheet, of someone who is not in the exam yet");
  const renderPreview = async () => {
    const sheet = await findSheet(dataset, idField.read(), isLate.read());
    const container = createElement("div", {});
    return setContent(container, createCorrectionForm(job, dataset, sheet, container));
  };
  const fields = [createFieldGrid(idField), isLate];
  return createForm({ button: "Open the sheet", fields, isPrimary: false, renderPreview });
}

/** Returns the stored sheet, or an empty one with `late` set. */
async function findSheet(dataset, examineeId, isLate) {
  try {
    const sheet = await getJson(buildPath("datasets", dataset.id, "examinees", examineeId));
    if (isLate) throw new Error(`The exam already has a candidate “${examineeId}”.`);
    return sheet;
  } catch (error) {
    if (!isLate || error.status !== 404) throw error;
  }
  const items = dataset.items.filter(({ item_id }) => !dataset.rater_item_ids.includes(item_id));
  return {
    examinee_id: examineeId,
    late: true,
    attributes: Object.fromEntries(dataset.attributes.map((name) => [name, null])),
    answers: items.map(({ item_id }) => ({ item_id, position: null, mark: null })),
    ratings: {},
  };
}

function createCorrectionForm(job, dataset, sheet, container) {
  const { examinee_id, late = false } = sheet;
  const answers = createAnswerFields(sheet);
  const attributes = Object.entries(sheet.attributes).map(([name, value]) => ({
    name,
    value,
    field: createTextField(name, value),
  }));
  const ratings = dataset.rater_item_ids.length > 0 && createRatingFields(dataset, sheet);
  const adjustments = createAdjustmentsField(dataset);

  const renderPreview = () => {
    const changedAttributes = attributes
      .filter(({ value, field }) => field.read() !== (value?.trim() || null))
      .map(({ name, field }) => [name, field.read()]);
    const changedAnswers = answers.read();
    const change = {
      examinee_id,
      late,
      answers: Object.fromEntries(changedAnswers),
      attributes: Object.fromEntries(changedAttributes),
    };
    const changes = {
      sheets: changedAnswers.length || changedAttributes.length ? [change] : [],
      ratings: ratings ? ratings.read().map((rating) => ({ ...rating, examinee_id, late })) : [],
      adjustments: adjustments.read(),
    };
    if (!changes.sheets.length && !changes.ratings.length)
      throw new Error("Nothing has been changed.");
    const entries = [
      ...changedAnswers.map(([itemId, mark]) => `${itemId}: ${mark || "blank"}`),
      ...changedAttributes.map(([name, value]) => `${name}: ${value ?? "empty"}`),
      ...changes.ratings.map(
        (rating) => `${rating.item_id} by ${rating.rater_id}: ${rating.score ?? "removed"}`,
      ),
    ];
    const notes = createParagraph(
      "",
      `New on the sheet of ${examinee_id}: ${joinParts(entries, "; ")}`,
    );
    return renderRevisionPreview(job, changes, {
      notes,
      container,
      renderNextStep: () => renderRerunForms(job),
    });
  };
  const fields = [
    createElement("h3", {}, `Sheet of ${examinee_id}`),
    attributes.length > 0 && createFieldGrid(attributes.map(({ field }) => field)),
    sheet.answers.length > 0 && answers,
    ratings,
    adjustments,
  ];
  return createForm({ button: "Preview the correction", fields, renderPreview });
}

function renderRerunForms(job) {
  if (!job.calibration_id) return createRerunForm(job);
  const hint = createHint(
    "With the same item parameters, nobody else's score changes. They need an unchanged key.",
  );
  return [hint, createFrozenRerunForm(job), createRerunForm(job, false)];
}

/** `read()` returns pairs of an item id and its new mark. */
function createAnswerFields({ answers, booklet }) {
  const entries = answers.map(({ item_id, position, mark }) => ({
    item_id,
    mark,
    field: createTextField(position ? `${position}. ${item_id}` : item_id, mark),
  }));
  // A revision treats the items that it omits from a late or absent sheet as not presented.
  const isEmptySheet = answers.every(({ mark }) => mark === null);
  const omitsEmpty = createCheckbox("The items that I leave empty were not presented");
  const read = () => {
    const changed = entries.filter(({ mark, field }) => field.read() !== (mark?.trim() || null));
    const includesBlanks = isEmptySheet && changed.length > 0 && !omitsEmpty.read();
    return (includesBlanks ? entries : changed).map(({ item_id, field }) => [
      item_id,
      field.read() ?? "",
    ]);
  };
  const hint = createHint(
    `Give each answer as ${booklet ? `booklet ${booklet}` : "the candidate's paper"} prints it. ` +
      "Clear a field for a blank.",
  );
  const grid = createElement(
    "div",
    { className: "fields marks" },
    entries.map(({ field }) => field),
  );
  return Object.assign(createFieldset("Answers", hint, grid, isEmptySheet && omitsEmpty), { read });
}

/** `read()` returns the ratings that are new, changed or, with a null `score`, removed. */
function createRatingFields(dataset, sheet) {
  const storedRatings = Object.entries(sheet.ratings).flatMap(([item_id, scores]) =>
    Object.entries(scores).map(([rater_id, score]) => ({ item_id, rater_id, score })),
  );
  const rows = createRowList("rating", storedRatings, (rating) => {
    const item = createSelectField("Rated item", dataset.rater_item_ids, rating?.item_id);
    const rater = createTextField("Rater", rating?.rater_id, { required: true });
    const score = createNumberField("Rating", rating?.score, {
      required: true,
      pattern: ".*\\S.*",
    });
    const read = () => ({ item_id: item.read(), rater_id: rater.read(), score: score.read() });
    return { fields: [item, rater, score], read };
  });
  const hasSameKey = (a, b) => a.item_id === b.item_id && a.rater_id === b.rater_id;
  const read = () => {
    const ratings = rows.read();
    if (ratings.some((rating) => ratings.find((other) => hasSameKey(rating, other)) !== rating)) {
      throw new Error("A rater can rate a script only once. Change the existing rating.");
    }
    const isStored = (rating) =>
      storedRatings.some((stored) => hasSameKey(stored, rating) && stored.score === rating.score);
    const removed = storedRatings.filter(
      (stored) => !ratings.some((rating) => hasSameKey(stored, rating)),
    );
    return [
      ...ratings.filter((rating) => !isStored(rating)),
      ...removed.map((rating) => ({ ...rating, score: null })),
    ];
  };
  return Object.assign(createFieldset("Ratings", rows), { read });
}
