// Previews a revision, and stores it on confirmation.

import { buildPath, createIdempotencyHeaders, post } from "../shared/api.js";
import { createElement, createFactList, createParagraph } from "../shared/dom.js";
import { saveFile, setContent, showAndFocus } from "../shared/dom.js";
import { createFieldGrid, createReasonField, createSelectField } from "../shared/fields.js";
import { formatCount, formatDecision, formatNumber } from "../shared/format.js";
import { createForm } from "../shared/forms.js";
import { createPagedTable } from "../shared/tables.js";

const HEADINGS = ["Candidate", "Before", "After"];

export function createAdjustmentsField(dataset) {
  const options = [
    ["", "Ask me if it matters"],
    ["offset", "Offset: they already include these points"],
    ["keep", "Keep: they have another cause"],
  ];
  const field = createSelectField("Adjustments to the platform's totals", options);
  return Object.assign(field, { hidden: !dataset.attributes.includes("score_adjustment") });
}

/**
 * `changes` is a revision request without `reason`. `notes` precede the impact. Once the revision
 * is stored, `container` shows that, followed by the result of `renderNextStep`.
 */
export async function renderRevisionPreview(job, changes, { notes, container, renderNextStep }) {
  const path = buildPath("datasets", job.dataset_id);
  const hasRules = job.settings.grades || job.settings.pass_rule;
  const request = { ...changes, job_id: hasRules ? job.id : null, reason: "Preview" };
  const draft = await post(`${path}/revisions`, request, { dry_run: true });
  if (!draft.changes.length && !draft.sheets.length) {
    return createParagraph("", `Revision ${draft.revision} already has this change.`);
  }
  request.expected_revision = draft.revision - 1;
  const [reason, headers] = [createReasonField(), createIdempotencyHeaders()];
  const downloadPreview = async () => {
    const blob = await post(`${path}/revision-preview.csv`, request);
    saveFile(blob, `revision-${draft.revision}-preview.csv`);
  };
  const storeRevision = async () => {
    const stored = await post(
      `${path}/revisions`,
      { ...request, reason: reason.read() },
      {},
      headers,
    );
    const message =
      `Revision ${stored.revision} is stored, and changes the score of ` +
      `${formatCount(stored.examinees_changed, "candidate")}. This job keeps its old scores. ` +
      "Run again for the new ones, now or after further changes.";
    document.dispatchEvent(new Event("revisionstored"));
    showAndFocus(container, createParagraph("good", message), renderNextStep());
  };
  return [
    createElement("h3", {}, "Who is affected"),
    createParagraph("muted", "This is a preview. The change is not stored yet."),
    notes,
    renderResultChanges(draft.impact.results),
    renderScoreChanges(draft.impact),
    createForm({
      button: "Download the whole preview (CSV)",
      isPrimary: false,
      action: downloadPreview,
    }),
    createForm({ button: "Confirm the change", fields: reason, action: storeRevision }),
  ];
}

const renderTruncationNote = (listedCount, totalCount) =>
  listedCount < totalCount &&
  createParagraph(
    "muted",
    `${formatNumber(listedCount)} of ${formatNumber(totalCount)} are listed. The download has all.`,
  );

function renderScoreChanges({ examinees_changed: changedCount, changes, examinees }) {
  if (!changedCount) return createParagraph("", "Nobody's score changes.");
  const amounts = changes.map(({ change, examinee_count }) => [
    `${change > 0 ? "Up" : "Down"} by ${formatNumber(Math.abs(change))}`,
    formatCount(examinee_count, "candidate"),
  ]);
  const toRow = ({ examinee_id, before, after }) => [
    examinee_id,
    formatNumber(before),
    formatNumber(after),
  ];
  return [
    createParagraph("", `The score changes for ${formatCount(changedCount, "candidate")}.`),
    createFactList(amounts),
    createPagedTable("Scores that change", HEADINGS, examinees, toRow),
    renderTruncationNote(examinees.length, changedCount),
  ];
}

function renderResultChanges(results) {
  if (!results) return null;
  if (results.obstacle) {
    return createParagraph(
      "caution",
      `The effect on grades and passes is unknown: ${results.obstacle}`,
    );
  }
  if (!results.changed_count) return createParagraph("", "Nobody's grade or pass changes.");
  const selectByPassed = (passed) =>
    results.examinees.filter(
      ({ before, after }) => before.passed === passed && after.passed === !passed,
    );
  const filters = {
    "All changes": [results.changed_count, results.examinees],
    "Pass to fail": [results.pass_to_fail_count, selectByPassed(true)],
    "Fail to pass": [results.fail_to_pass_count, selectByPassed(false)],
  };
  const filter = createSelectField("Show", Object.keys(filters));
  const list = createElement("div", {});
  const toRow = ({ examinee_id, before, after }) => [
    examinee_id,
    formatDecision(before),
    formatDecision(after),
  ];
  filter.oninput = () => {
    const [count, examinees] = filters[filter.read()];
    const table = createPagedTable("Grades and passes that change", HEADINGS, examinees, toRow);
    setContent(list, table, renderTruncationNote(examinees.length, count));
  };
  filter.oninput();
  const counts = Object.entries(filters).map(([label, [count]]) => [
    label,
    formatCount(count ?? 0, "candidate"),
  ]);
  return [
    createParagraph("caution", `The grade or pass changes for ${counts[0][1]}.`),
    results.pass_to_fail_count !== null && [
      createFactList(counts.slice(1)),
      createFieldGrid(filter),
    ],
    list,
  ];
}
