// An exam's page: its jobs and revisions, and the forms to analyze, rename and delete it.

import { createSettingsFields } from "../jobs/settings-form.js";
import { submitJob } from "../jobs/submission.js";
import { findActivePublication } from "../publications/job-actions.js";
import { startPage } from "../shared/access.js";
import { buildPageUrl, buildPath, deleteResource, getJson } from "../shared/api.js";
import { getPageParameter, listAll, openPage, patch } from "../shared/api.js";
import { createDetails, createElement, createLink, createList } from "../shared/dom.js";
import { createPanel, createParagraph, createSection, showPage } from "../shared/dom.js";
import { createCheckbox, createReasonField, createTextField } from "../shared/fields.js";
import { formatCount, formatDate, formatExamName, formatExamSize } from "../shared/format.js";
import { formatJobName, joinParts } from "../shared/format.js";
import { createForm } from "../shared/forms.js";
import { renderJobList } from "./job-list.js";
import { renderItemTable } from "./upload-summary.js";

const JOBS_PER_PAGE = 20;
const MAX_LISTED_CHANGES = 20;

startPage(async () => {
  const path = buildPath("datasets", getPageParameter("exam"));
  const dataset = await getJson(path);
  const [jobList, revisions, newJobPanel, publication] = await Promise.all([
    renderJobList(dataset, JOBS_PER_PAGE),
    listAll(`${path}/revisions`),
    createNewJobPanel(dataset),
    findActivePublication(dataset.id),
  ]);
  showPage(
    {
      title: formatExamName(dataset),
      subtitle: `${formatExamSize(dataset)} · uploaded ${formatDate(dataset.created_at)}`,
    },
    publication &&
      createParagraph(
        "good",
        createLink(buildPageUrl({ publication: publication.id }), "The official results"),
      ),
    createSection("Jobs", jobList, newJobPanel),
    createSection("Revisions", createList(revisions.toReversed().map(renderRevision))),
    createDetails("The items and their keys", renderItemTable(dataset.items)),
    createParagraph(
      "links screen-only",
      createLink(`${path}/responses.csv`, "Download the answers (CSV)"),
      dataset.rater_item_ids.length > 0 &&
        createLink(`${path}/ratings.csv`, "Download the ratings (CSV)"),
    ),
    createRenamePanel(path, dataset),
    createDeletePanel(path),
  );
  if (location.hash === "#new-job") {
    newJobPanel.open = true;
    newJobPanel.querySelector("summary").focus();
  }
});

async function createNewJobPanel(dataset) {
  const [previousJob] = (await getJson("v1/jobs", { dataset_id: dataset.id, limit: 1 })).data;
  const fields = await createSettingsFields(dataset, previousJob);
  const action = () => submitJob({ ...fields.read(), dataset_id: dataset.id });
  return createPanel(
    "New job",
    previousJob &&
      createParagraph(
        "muted",
        `These are the settings of the last job (${formatJobName(previousJob)}).`,
      ),
    createForm({ button: "Analyse", fields, action }),
  );
}

function renderRevision({
  revision,
  reason,
  author,
  created_at,
  changes,
  sheets,
  examinees_changed,
}) {
  const descriptions = [...changes.map(formatItemChange), ...sheets.map(formatSheetChange)];
  const omittedCount = descriptions.length - MAX_LISTED_CHANGES;
  const facts = [
    formatDate(created_at),
    author && `by ${author}`,
    revision > 1 && `changed ${formatCount(examinees_changed, "score")}`,
  ];
  const listed = [
    ...descriptions.slice(0, MAX_LISTED_CHANGES),
    omittedCount > 0 && `${omittedCount} more`,
  ];
  return [
    createElement("strong", {}, `Revision ${revision}: `),
    reason,
    createElement("small", {}, joinParts(facts, " · ")),
    createElement("small", {}, joinParts(listed, "; ")),
  ];
}

function formatItemChange({ item_id, key, booklet, tolerance, pretest, annulled }) {
  const parts = [
    key && `key ${key}${booklet ? ` in booklet ${booklet}` : ""}`,
    (tolerance ?? null) !== null && `tolerance ${tolerance}`,
    typeof pretest === "boolean" && (pretest ? "made a pretest item" : "made a scored item"),
    typeof annulled === "boolean" && (annulled ? "annulled" : "restored"),
  ];
  return `Item ${item_id}: ${joinParts(parts)}`;
}

const formatSheetChange = ({ examinee_id, late, item_ids, attributes }) =>
  late
    ? `Late sheet of ${examinee_id}`
    : `Sheet of ${examinee_id}: ${joinParts([...item_ids, ...attributes])}`;

function createRenamePanel(path, dataset) {
  const hint = "The reports of finished jobs keep the old name.";
  const name = createTextField("New name", dataset.name, { required: true, maxLength: 200, hint });
  const action = async () => {
    await patch(path, { name: name.read() });
    openPage({ exam: dataset.id });
  };
  return createPanel(
    "Rename the exam",
    createForm({ button: "Save the name", fields: name, action }),
  );
}

function createDeletePanel(path) {
  const reason = createReasonField("Reason for deleting");
  const confirmation = createCheckbox(
    "I understand that its answers, jobs and scores cannot be restored",
  );
  confirmation.control.required = true;
  const action = async () => {
    await deleteResource(path, { reason: reason.read() });
    openPage({});
  };
  return createPanel(
    "Delete the exam",
    createForm({ button: "Delete for good", fields: [reason, confirmation], action }),
  );
}
