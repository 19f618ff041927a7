// Describes a job's settings in words.

import { buildPageUrl } from "../shared/api.js";
import { createFactList, createLink } from "../shared/dom.js";
import { formatCode, formatNumber, joinParts } from "../shared/format.js";
import { createColumnFormatter } from "./columns.js";
import { getFurtherSettings } from "./settings-form.js";

export async function renderSettings({ settings }, dataset) {
  const formatColumn = createColumnFormatter(dataset);
  const { pass_rule: passRule, grades, scale, ranking, similarity, raters } = settings;
  const { accepted = {}, ...furtherSettings } = await getFurtherSettings(settings);
  return createFactList([
    ["Passing", passRule ? formatPassRule(passRule, formatColumn) : "No pass mark"],
    ["Grades", grades ? formatGrades(grades, formatColumn) : "None"],
    ["Reporting scale", scale && formatScale(scale)],
    ...Object.entries(settings.composites).map(([name, composite]) => [
      `Composite ${name}`,
      formatComposite(composite, formatColumn),
    ]),
    ["Ranking", ranking && formatRanking(ranking, formatColumn)],
    ["Points on different items", settings.allow_different_items ? "Compared as equal" : null],
    ["Equating", renderEquating(settings)],
    ["Copied answers", similarity && `Compared within ${similarity.within ?? "the whole exam"}`],
    ["Points from raters", raters?.points && formatCode(raters.points)],
    ...Object.entries(accepted).map(([itemId, reason]) => [`Accepted item ${itemId}`, reason]),
    ...Object.entries(furtherSettings).map(([name, value]) => [
      formatCode(name),
      formatValue(value),
    ]),
  ]);
}

function formatPassRule({ minimums, standard }, formatColumn) {
  const formatMinimum = ([column, minimum]) =>
    `${formatColumn(column)} at least ${formatNumber(minimum)}`;
  const parts = Object.entries(minimums).map(formatMinimum);
  return joinParts([standard && `The standard “${standard}”`, ...parts], "; ");
}

function formatGrades({ on, minimums, otherwise }, formatColumn) {
  const boundaries = Object.entries(minimums)
    .sort(([, a], [, b]) => b - a)
    .map(([grade, minimum]) => `${grade} from ${formatNumber(minimum)}`);
  return `${joinParts([...boundaries, otherwise && `otherwise ${otherwise}`])} (${formatColumn(on)})`;
}

const formatScale = ({ intercept, slope, decimals, minimum, maximum }) =>
  joinParts([
    `Mean ${formatNumber(intercept)}`,
    `spread ${formatNumber(slope)}`,
    decimals !== null && `${decimals} decimals`,
    minimum !== null && `at least ${formatNumber(minimum)}`,
    maximum !== null && `at most ${formatNumber(maximum)}`,
  ]);

function formatComposite({ weights, electives, standardize }, formatColumn) {
  const formatTerm = (column) => `${formatNumber(weights[column])} × ${formatColumn(column)}`;
  const terms = [
    ...Object.keys(weights)
      .filter((column) => !electives.flat().includes(column))
      .map(formatTerm),
    ...electives.map((group) => `the best of (${joinParts(group.map(formatTerm))})`),
  ];
  return terms.join(" + ") + (standardize ? ", each standardized" : "");
}

const formatRanking = ({ by, within }, formatColumn) =>
  joinParts([by.map(formatColumn).join(", then "), within && `within ${within}`]);

function renderEquating({ anchors, calibration_id: frozenId }) {
  if (anchors?.bank_id)
    return createLink(buildPageUrl({ bank: anchors.bank_id }), "To an item bank");
  if (anchors) return `To the calibration ${anchors.calibration_id}`;
  return frozenId && `Fixed item parameters, from the calibration ${frozenId}`;
}

function formatValue(value) {
  if (value === null || typeof value !== "object") return `${value}`;
  if (Array.isArray(value)) return joinParts(value.map(formatValue));
  const entries = Object.entries(value).filter(([, entry]) => entry !== null);
  return (
    joinParts(
      entries.map(([name, entry]) => `${name}: ${formatValue(entry)}`),
      "; ",
    ) || "Yes"
  );
}
