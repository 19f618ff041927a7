// A job's raters: severity, agreement, and the scripts that need another rating.

import { startPage } from "../shared/access.js";
import {
  buildJobPath,
  buildPageUrl,
  buildPath,
  getJson,
  getPageParameter,
  listAll,
} from "../shared/api.js";
import {
  createFactList,
  createLink,
  createParagraph,
  createSection,
  showPage,
} from "../shared/dom.js";
import { formatCode, formatCount, formatExamName, formatJobName } from "../shared/format.js";
import { formatNumber, formatPercent, joinParts } from "../shared/format.js";
import { createPagedTable } from "../shared/tables.js";

const MAX_LISTED_SCRIPTS = 2000;
const REASON_LABELS = {
  disagreement: "The raters disagree",
  erratic_rater: "Only erratic raters",
  unrated: "Not rated",
};

startPage(async () => {
  const path = buildJobPath(getPageParameter("raters"));
  const job = await getJson(path);
  const [dataset, raters, { summary }, discrepancies] = await Promise.all([
    getJson(buildPath("datasets", job.dataset_id)),
    listAll(`${path}/raters`),
    getJson(`${path}/raters`, { limit: 1 }),
    getJson(`${path}/rating-discrepancies`, { limit: MAX_LISTED_SCRIPTS }),
  ]);
  showPage(
    {
      title: `Raters of ${formatExamName(dataset)}`,
      parentLink: createLink(buildPageUrl({ job: job.id }), "Back to the job"),
      subtitle: `${formatJobName(job)} · revision ${job.revision}`,
    },
    renderOverview(summary, raters),
    createSection(
      "Each rater",
      renderRaters(raters, summary),
      renderDownload(`${path}/raters.csv`, "the raters"),
    ),
    createSection("Agreement on each item", renderItems(summary.items)),
    createSection(
      "Scripts that need another rating",
      renderDiscrepancies(discrepancies.data, summary.discrepancy_count),
      renderDownload(`${path}/rating-discrepancies.csv`, "these scripts"),
    ),
  );
});

const renderDownload = (url, description) =>
  createParagraph("screen-only", createLink(url, `Download ${description} (CSV)`));

function renderOverview({ sections, decision_changes: changes, discrepancy_count }, raters) {
  const entries = Object.entries(sections);
  const countRaters = (list) => formatNumber(new Set(list.map(({ rater_id }) => rater_id)).size);
  const formatChange = (count, text) => count !== null && `${formatNumber(count)} ${text}`;
  const renderSubsetWarning = ([name, { subsets }]) =>
    subsets.length > 1 &&
    createParagraph(
      "caution",
      `The raters of section ${name} form ${subsets.length} groups that share no candidate. ` +
        "Severities can be compared only within a group.",
    );
  return [
    createFactList([
      [
        "Raters",
        `${countRaters(raters)}, of whom ${countRaters(raters.filter(({ flags }) => flags.length))} flagged`,
      ],
      ...entries.map(([name, { points }]) => [
        entries.length > 1 ? `Points in ${name}` : "Points",
        points === "mean" ? "The mean of the ratings" : "Adjusted for the raters' severity",
      ]),
      [
        "Adjusting for severity",
        changes &&
          joinParts([
            `Changes a decision for ${formatCount(changes.changed_count, "candidate")}`,
            formatChange(changes.fail_to_pass_count, "from fail to pass"),
            formatChange(changes.pass_to_fail_count, "from pass to fail"),
            formatChange(changes.grade_changed_count, "to another grade"),
          ]),
      ],
      ["Need another rating", formatCount(discrepancy_count, "script")],
    ]),
    entries.map(renderSubsetWarning),
  ];
}

function renderRaters(raters, { sections }) {
  const toRow = (rater) => [
    rater.rater_id,
    joinParts(rater.flags.map(formatCode)),
    Object.keys(sections).length > 1 && rater.section,
    sections[rater.section].subsets.length > 1 && formatNumber(rater.subset),
    joinParts([formatNumber(rater.severity, 2), formatNumber(rater.severity_se, 2)], " ± "),
    formatNumber(rater.infit, 2),
    formatNumber(rater.rating_count),
    formatPercent(rater.exact_agreement),
    formatPercent(rater.adjacent_agreement),
  ];
  const headings = [
    "Rater",
    "Flags",
    "Section",
    "Group",
    "Severity",
    "Infit",
    "Ratings",
    "Same score",
    "Within 1",
  ];
  const text =
    "Flagged raters come first. A severity above 0 is harsher than average, and ± is its standard " +
    "error. An infit well above 1 means erratic ratings. The last two columns compare a rating " +
    "with the others of the same script.";
  const sortedRaters = raters.toSorted((a, b) => b.flags.length - a.flags.length);
  return [
    createParagraph("muted", text),
    createPagedTable("Raters", headings, sortedRaters, toRow),
  ];
}

function renderItems(items) {
  const toRow = (item) => [
    item.item_id,
    formatNumber(item.script_count),
    formatPercent(item.exact_agreement),
    formatPercent(item.adjacent_agreement),
    formatNumber(item.weighted_kappa, 2),
    formatNumber(item.intraclass_correlation, 2),
  ];
  const headings = [
    "Item",
    "Scripts",
    "Same score",
    "Within 1",
    "Weighted kappa",
    "Reliability of one rating",
  ];
  return createPagedTable("Agreement", headings, items, toRow);
}

function renderDiscrepancies(scripts, totalCount) {
  const toRow = (script) => [
    script.examinee_id,
    script.item_id,
    REASON_LABELS[script.reason],
    joinParts(script.ratings.map(({ rater_id, score }) => `${rater_id}: ${formatNumber(score)}`)),
  ];
  const text = joinParts(
    [
      "Candidates nearest a pass mark or grade boundary come first.",
      "To add a rating, choose “Correct a sheet” on the job's page.",
      totalCount > scripts.length && `These are the first ${formatNumber(scripts.length)}.`,
    ],
    " ",
  );
  return [
    totalCount > 0 && createParagraph("muted", text),
    createPagedTable("Scripts", ["Candidate", "Item", "Why", "Ratings"], scripts, toRow),
  ];
}
