// Previews and confirms an amendment, and shows whom an amendment affects.

import { buildPath, createIdempotencyHeaders, openPage, post } from "../shared/api.js";
import { createElement, createFactList, createPanel, createParagraph } from "../shared/dom.js";
import { createCheckbox, createReasonField, createSelectField } from "../shared/fields.js";
import {
  formatCount,
  formatDecision,
  formatJobName,
  formatNumber,
  joinParts,
} from "../shared/format.js";
import { createForm } from "../shared/forms.js";
import { createPagedTable } from "../shared/tables.js";

const LIST_TITLES = {
  changed: "Results that change",
  corrected: "Corrected and late sheets",
  protected: "Results that are kept from falling",
};

/** `jobs` are those that may replace the published one, of which `jobId` is selected. */
export function createAmendmentPanel(publication, jobs, jobId, formatColumn) {
  const options = jobs.map((job) => [job.id, `${formatJobName(job)}, revision ${job.revision}`]);
  const jobField = createSelectField("Job with the new results", options, jobId);
  const noDetriment = createCheckbox(
    "No published pass, grade or score may fall",
    true,
    "A correction of the candidate's own sheet still applies, and ranks follow the final scores.",
  );
  const path = buildPath("publications", publication.id, "amendments");
  const renderPreview = async () => {
    const request = { job_id: jobField.read(), no_detriment: noDetriment.read() };
    const draft = await post(path, { ...request, reason: "Preview" }, { dry_run: true });
    const [reason, headers] = [createReasonField(), createIdempotencyHeaders()];
    const action = async () => {
      await post(path, { ...request, reason: reason.read() }, {}, headers);
      openPage({ publication: publication.id });
    };
    return [
      createParagraph("muted", "This is a preview. The amendment is not stored yet."),
      renderAmendment(draft, formatColumn),
      createForm({ button: "Confirm the amendment", fields: reason, action }),
    ];
  };
  const content =
    jobs.length || jobId
      ? createForm({
          button: "Preview the amendment",
          fields: [jobField, noDetriment],
          renderPreview,
        })
      : createParagraph(
          "",
          "There is no other job yet. Change the key or a sheet, and run the job again.",
        );
  return createPanel("Amend the results", content);
}

export function renderAmendment(amendment, formatColumn) {
  const toRow = ({ examinee_id, before, after, unprotected }) => {
    const results = [before, after, unprotected];
    const changedColumns = Object.keys(after.scores).filter((column) =>
      results.some((result) => result && result.scores[column] !== after.scores[column]),
    );
    const formatResult = (result) => {
      const formatScore = (column) =>
        `${formatColumn(column)} ${formatNumber(result.scores[column]) || "none"}`;
      return (
        result && joinParts([formatDecision(result), ...changedColumns.map(formatScore)], " · ")
      );
    };
    return [
      examinee_id,
      formatResult(before) ?? "Late sheet",
      formatResult(after),
      formatResult(unprotected),
    ];
  };
  const headings = ["Candidate", "Before", "After", "Without protection"];
  const lists = Object.entries(LIST_TITLES).map(([name, title]) => ({
    title,
    count: amendment[`${name}_count`],
    entries: amendment[name],
  }));
  const renderList = ({ title, count, entries }) => [
    createElement("h3", {}, title),
    createPagedTable(title, headings, entries, toRow),
    count > entries.length &&
      createParagraph("muted", `These are the first ${formatNumber(entries.length)}.`),
  ];
  return [
    createFactList(lists.map(({ title, count }) => [title, formatCount(count, "candidate")])),
    lists.filter(({ count }) => count).map(renderList),
  ];
}
