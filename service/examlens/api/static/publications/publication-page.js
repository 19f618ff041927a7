// A publication's page: its official results and versions, and the forms to amend or withdraw it.

import { createLookupSection } from "../jobs/candidate.js";
import { createColumnFormatter } from "../jobs/columns.js";
import { startPage } from "../shared/access.js";
import { buildJobPath, buildPageUrl, buildPath, buildUrl, getJson } from "../shared/api.js";
import { getPageParameter, getRole, listAll, openPage, post } from "../shared/api.js";
import { createElement, createLink, createList, createPanel } from "../shared/dom.js";
import { createParagraph, createSection, showPage } from "../shared/dom.js";
import { createCheckbox, createReasonField } from "../shared/fields.js";
import { formatCount, formatDate, formatExamName, joinParts } from "../shared/format.js";
import { createForm } from "../shared/forms.js";
import { createAmendmentPanel, renderAmendment } from "./amendment.js";
import { formatStatus } from "./status.js";

startPage(async () => {
  const path = buildPath("publications", getPageParameter("publication"));
  const publication = await getJson(path);
  const isWithdrawn = publication.status === "withdrawn";
  // A `results` key cannot read datasets or jobs, and a withdrawn publication's may be deleted.
  const dataset =
    getRole() !== "results" &&
    !isWithdrawn &&
    (await getJson(buildPath("datasets", publication.dataset_id)));
  const formatColumn = dataset ? createColumnFormatter(dataset) : (column) => column;
  const jobId = getPageParameter("job");
  const amendmentPanel =
    dataset &&
    createAmendmentPanel(publication, await listAmendmentJobs(publication), jobId, formatColumn);
  const csvUrl = buildUrl(`${path}/examinees.csv`, { all_attributes: true });
  showPage(
    {
      title: `Official results: ${formatExamName(publication)}`,
      parentLink: dataset && createLink(buildPageUrl({ exam: dataset.id }), "Back to the exam"),
    },
    createParagraph(
      publication.status === "published" ? "good" : "caution",
      formatStatus(publication),
    ),
    !isWithdrawn && [
      createParagraph("screen-only", createLink(csvUrl, "Download the official results (CSV)")),
      createLookupSection(path),
    ],
    createSection("Versions", renderVersions(publication, dataset && { path, formatColumn })),
    dataset && [amendmentPanel, createWithdrawalPanel(path, publication)],
  );
  if (amendmentPanel && jobId) {
    amendmentPanel.open = true;
    amendmentPanel.querySelector("summary").focus();
  }
});

async function listAmendmentJobs({ dataset_id, job_id }) {
  const [publishedJob, jobs] = await Promise.all([
    getJson(buildJobPath(job_id)),
    listAll("v1/jobs", { dataset_id, status: "succeeded" }),
  ]);
  return jobs.filter(({ id, revision }) => id !== job_id && revision >= publishedJob.revision);
}

/** Without `details`, the versions link neither to their jobs nor to the affected candidates. */
function renderVersions(publication, details) {
  const original = { ...publication, version: 1, job_id: publication.original_job_id };
  const renderVersion = (entry) => {
    const isAmendment = entry.version > 1;
    const facts = [
      formatDate(entry.created_at),
      entry.api_key && `by ${entry.api_key}`,
      isAmendment && `${formatCount(entry.changed_count, "result")} changed`,
      isAmendment && `${formatCount(entry.corrected_count, "sheet")} corrected`,
      isAmendment && `${formatCount(entry.protected_count, "result")} kept from falling`,
    ];
    const renderPreview = async () =>
      renderAmendment(
        await getJson(`${details.path}/amendments/${entry.version}`),
        details.formatColumn,
      );
    const button = `Show whom version ${entry.version} affected`;
    return [
      createElement("strong", {}, `Version ${entry.version}`),
      entry.reason && `: ${entry.reason}`,
      createElement("small", {}, joinParts(facts, " · ")),
      details &&
        createLink(buildPageUrl({ job: entry.job_id }), `The job of version ${entry.version}`),
      details && isAmendment && createForm({ button, isPrimary: false, renderPreview }),
    ];
  };
  return createList([original, ...publication.amendments].toReversed().map(renderVersion));
}

function createWithdrawalPanel(path, publication) {
  const reason = createReasonField("Reason for withdrawing");
  const confirmation = createCheckbox("I understand that this cannot be undone");
  confirmation.control.required = true;
  const action = async () => {
    await post(`${path}/withdraw`, undefined, { reason: reason.read() });
    openPage({ publication: publication.id });
  };
  return createPanel(
    "Withdraw the results",
    createForm({ button: "Withdraw", fields: [reason, confirmation], action }),
  );
}
