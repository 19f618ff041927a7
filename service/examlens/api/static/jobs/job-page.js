// A job's page: its progress, and then its results and the actions on them.

import { createBankPanel } from "../banks/job-actions.js";
import { renderPublicationStatus } from "../publications/job-actions.js";
import { startPage } from "../shared/access.js";
import { buildJobPath, buildPageUrl, buildPath, buildUrl } from "../shared/api.js";
import { getJson, getPageParameter } from "../shared/api.js";
import { createElement, createFactList, createLink, createList } from "../shared/dom.js";
import { createParagraph, createVerdictBadge, getElement, setContent } from "../shared/dom.js";
import { createOptions } from "../shared/fields.js";
import { formatCount, formatDate, formatExamName, formatExamSize } from "../shared/format.js";
import { formatJobName, formatNumber, joinParts } from "../shared/format.js";
import { formatFailure, waitForTask } from "../shared/progress.js";
import { createLookupSection } from "./candidate.js";
import { initGroupReports } from "./groups.js";
import { showItem } from "./item.js";
import { renderSettings } from "./settings-summary.js";
import { createSheetForm } from "./sheet.js";
import { createRerunForm } from "./submission.js";

const STAGE_LABELS = {
  queued: "Waiting for its turn",
  reading: "Reading the answers",
  calibration: "Measuring the items",
  scoring: "Scoring the candidates",
  fit: "Checking the model",
  profiles: "Checking the items",
  similarity: "Comparing the answer sheets",
  summary: "Summing up",
};

startPage(async () => {
  const path = buildJobPath(getPageParameter("job"));
  let job = await getJson(path);
  const dataset = await getJson(buildPath("datasets", job.dataset_id));
  document.title = `${joinParts([formatExamName(dataset), job.name], " · ")} · examlens`;
  getElement("exam-link").href = buildPageUrl({ exam: dataset.id });
  setContent(getElement("job-title"), joinParts([formatExamName(dataset), job.name], ": "));
  const facts = [formatExamSize(dataset), `revision ${job.revision}`, formatDate(job.created_at)];
  setContent(getElement("job-facts"), joinParts(facts, " · "));
  setContent(getElement("settings"), await renderSettings(job, dataset));
  getElement("content").hidden = false;

  job = await waitForTask(getElement("progress"), job, {
    path,
    noun: "job",
    stageLabels: STAGE_LABELS,
  });
  if (job.status === "succeeded") return showResults(job, dataset);
  const failure = createParagraph("danger", formatFailure(job, "job"));
  setContent(getElement("job-status"), failure, createRerunForm(job));
});

async function showResults(job, dataset) {
  const path = buildJobPath(job.id);
  const [summary, successorNotice, publicationStatus, bankPanel] = await Promise.all([
    getJson(`${path}/summary`),
    renderSuccessorNotice(job),
    renderPublicationStatus(job),
    createBankPanel(job, dataset),
  ]);
  setContent(getElement("job-status"), createParagraph("", "The job has finished."));
  setContent(getElement("successor"), successorNotice);
  document.addEventListener("revisionstored", () => {
    for (const id of ["successor", "publication"]) setContent(getElement(id));
  });
  setContent(
    getElement("warnings"),
    listWarnings(summary).map((text) => createParagraph("caution", text)),
  );
  setContent(getElement("result-counts"), renderResultCounts(summary));
  setContent(getElement("downloads"), renderResultLinks(job, dataset));
  setContent(getElement("flagged"), renderFlaggedItems(job, summary));
  const controls = getElement("item-form").elements;
  controls.namedItem("job").value = job.id;
  setContent(controls.namedItem("item"), createOptions(dataset.items.map((item) => item.item_id)));
  setContent(getElement("lookup"), createLookupSection(path));
  setContent(getElement("sheet"), createSheetForm(job, dataset));
  setContent(getElement("publication"), publicationStatus);
  setContent(getElement("bank"), bankPanel);
  initGroupReports(job, dataset.attributes);
  getElement("results").hidden = false;
  const itemId = getPageParameter("item");
  if (itemId !== null) await showItem(getElement("item"), job, dataset, itemId);
}

async function renderSuccessorNotice(job) {
  const query = { dataset_id: job.dataset_id, status: "succeeded", limit: 1 };
  const [latestJob] = (await getJson("v1/jobs", query)).data;
  const successor = latestJob.id !== job.id && latestJob.revision >= job.revision && latestJob;
  if (!successor && !job.newer_revision) return null;
  return createElement(
    "div",
    { className: "caution" },
    job.newer_revision &&
      createParagraph(
        "",
        `The exam is now at revision ${job.newer_revision}. These results are from before.`,
      ),
    successor &&
      createParagraph(
        "",
        "There is a later job: ",
        createLink(buildPageUrl({ job: successor.id }), formatJobName(successor)),
      ),
    job.newer_revision && successor?.revision !== job.newer_revision && createRerunForm(job),
  );
}

function renderResultCounts(summary) {
  const presentCount = summary.examinee_count - summary.absent_count;
  const grades = Object.entries(summary.grade_counts).map(
    ([grade, count]) => `${grade}: ${formatNumber(count)}`,
  );
  return createFactList([
    [
      "Passed",
      summary.passed_count !== null &&
        `${formatNumber(summary.passed_count)} of ${formatCount(presentCount, "candidate")}`,
    ],
    ["Grades given", joinParts(grades, " · ")],
  ]);
}

function renderResultLinks(job, dataset) {
  const path = buildJobPath(job.id);
  const buildScoreUrl = (format) =>
    buildUrl(`${path}/examinees.${format}`, { all_attributes: true });
  return [
    createElement("a", { className: "primary", href: `${path}/report` }, "Open the report"),
    createLink(buildScoreUrl("csv"), "Download the scores (CSV)"),
    createLink(buildScoreUrl("parquet"), "Scores (Parquet)"),
    createLink(`${path}/items.csv`, "Item statistics (CSV)"),
    job.settings.similarity && createLink(`${path}/similar-pairs.csv`, "Similar pairs (CSV)"),
    dataset.rater_item_ids.length > 0 && createLink(buildPageUrl({ raters: job.id }), "The raters"),
  ];
}

function listWarnings(summary) {
  const sections = Object.entries(summary.sections);
  const listSectionWarnings = ([name, section]) =>
    section.warnings.map(({ message }) => (sections.length > 1 ? `${name}: ${message}` : message));
  return [
    ...summary.warnings.map(({ message }) => message),
    ...sections.flatMap(listSectionWarnings),
  ];
}

function renderFlaggedItems(job, { flagged_items: items, unchecked_count: uncheckedCount }) {
  const flagTitles = JSON.parse(getElement("flagged").dataset.titles);
  const renderItem = ({ item_id, verdict, codes }) => {
    const isAccepted = Object.hasOwn(job.settings.accepted, item_id);
    const note = joinParts([...codes.map((code) => flagTitles[code]), isAccepted && "accepted"]);
    return [
      [createVerdictBadge(verdict), " "],
      createLink(buildPageUrl({ job: job.id, item: item_id }), `Item ${item_id}`),
      createElement("span", { className: "muted" }, ` · ${note}`),
    ];
  };
  return [
    items.length ? createList(items.map(renderItem)) : createParagraph("", "No item was flagged."),
    uncheckedCount > 0 &&
      createParagraph("caution", `${uncheckedCount} of the items could not be checked.`),
  ];
}
