// Shows how an upload was parsed.

import { createDetails, createElement, createFactList, createParagraph } from "../shared/dom.js";
import { formatCode, formatCount, formatExamName, formatKey } from "../shared/format.js";
import { formatNumber, joinParts } from "../shared/format.js";
import { createPagedTable } from "../shared/tables.js";

const FILES = ["responses", "items", "booklets", "ratings"];
const SEPARATORS = { ",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces" };
const LAYOUTS = {
  wide: "A row for each candidate, and a column for each item",
  long: "A row for each answer",
  string: "A row for each candidate, with all answers in one column",
};

export function renderUploadSummary(dataset) {
  const { reading, rules, counts } = dataset;
  const files = FILES.filter((name) => reading[name]);
  const absent = dataset.absent_count && `${formatNumber(dataset.absent_count)} of them absent`;
  const codes = Object.entries(rules.codes).filter(([, marks]) => marks.length);
  const formatMarks = ([outcome, marks]) => `${formatCode(outcome)}: “${marks.join("”, “")}”`;
  return [
    createElement("h2", {}, "How the files were understood"),
    createFactList([
      ["Name", formatExamName(dataset)],
      ["Candidates", joinParts([formatNumber(dataset.examinee_count), absent])],
      ["Their ids", formatIdSource(reading)],
      ["Also kept", joinParts(dataset.attributes)],
      [
        "Items",
        `${formatNumber(dataset.item_count)}, in ${formatCount(dataset.sections.length, "section")}`,
      ],
      ["Choices", joinParts(rules.choices)],
      ["Codes", joinParts(codes.map(formatMarks), "; ")],
      ["Answers", formatByOutcome(counts, " ")],
      ["Points", formatByOutcome(rules.points, " if ")],
      ["Export of", reading.source !== "plain" && formatCode(reading.source)],
      ["Layout", LAYOUTS[reading.layout]],
      ["Scored by raters", joinParts(dataset.rater_item_ids)],
      ["Booklet column", reading.booklet_column],
      ...files.map((name) => [`${formatCode(name)} file`, formatFileReading(reading[name])]),
    ]),
    renderPointsWarnings(dataset),
    files.map((name) => renderSkippedParts(name, reading[name])),
    renderTotalDifferences(reading),
    createDetails("The items and their keys", renderItemTable(dataset.items)),
  ];
}

function formatByOutcome(values, separator) {
  const formatEntry = ([outcome, value]) =>
    formatNumber(value) + separator + outcome.replace("_", " ");
  return joinParts(Object.entries(values).map(formatEntry), " · ");
}

function formatIdSource(reading) {
  if (reading.id_column) return `From the column “${reading.id_column}”`;
  return reading.layout && "No column of ids was found, so the rows are numbered from 1";
}

function formatFileReading(file) {
  return joinParts([
    formatCode(file.format),
    file.zip_member && `“${file.zip_member}” in the archive`,
    file.sheet && `worksheet “${file.sheet}”`,
    file.separator && `separated by ${SEPARATORS[file.separator] ?? file.separator}`,
    file.encoding && file.encoding + (file.encoding_assumed ? " (assumed)" : ""),
    file.header_row && `headings in row ${file.header_row}`,
    file.ignored_columns.length && `unused columns: ${joinParts(file.ignored_columns)}`,
  ]);
}

const getItemPoints = (item) => [item.points_correct, item.points_wrong, item.points_blank];

function renderPointsWarnings({ rules, items }) {
  const { wrong } = rules.points;
  const overridden = items.filter((item) => getItemPoints(item).some((points) => points !== null));
  const penalized = overridden.filter((item) => item.points_wrong < 0);
  return [
    wrong < 0 && `Negative marking: a wrong answer loses ${formatCount(-wrong, "point")}.`,
    wrong > 0 &&
      `A wrong answer earns ${formatCount(wrong, "point")}. A penalty needs a minus sign.`,
    overridden.length &&
      `The files give other points to ${formatCount(overridden.length, "item")}, as listed below.`,
    penalized.length &&
      `The files set negative marking on ${formatCount(penalized.length, "item")}.`,
  ].map((text) => text && createParagraph("caution", text));
}

function renderSkippedParts(name, { skipped }) {
  if (!skipped.length) return null;
  const title = `Left out of the ${name} file`;
  const rows = skipped.map((part) => [part.sheet, part.row, part.column, part.reason]);
  const headings = ["Worksheet", "Row", "Column", "Why"];
  return [createElement("h3", {}, title), createPagedTable(title, headings, rows)];
}

function renderTotalDifferences(reading) {
  const { total_difference_count: differenceCount, adjustment_count: adjustmentCount } = reading;
  if (adjustmentCount) {
    const text = `The scores of ${formatCount(adjustmentCount, "candidate")} were adjusted to the file's own totals.`;
    return createParagraph("caution", text);
  }
  if (!differenceCount) return null;
  const rows = reading.total_differences.map((difference) => [
    difference.examinee_id,
    formatNumber(difference.in_file),
    formatNumber(difference.score),
  ]);
  return [
    createParagraph(
      "caution",
      `The file's own total differs for ${formatCount(differenceCount, "candidate")}.`,
    ),
    createPagedTable("Totals that differ", ["Candidate", "In the file", "Score"], rows),
  ];
}

export function renderItemTable(items) {
  const points = ["Points if correct", "Points if wrong", "Points if blank"];
  const rows = items.map((item) => [
    item.item_id,
    item.section,
    formatKey(item),
    formatNumber(item.max_score),
    ...getItemPoints(item).map((value) => formatNumber(value)),
    joinParts([item.annulled && "annulled", item.pretest && "pretest"]),
  ]);
  return createPagedTable(
    "Items",
    ["Item", "Section", "Key", "Highest mark", ...points, "Note"],
    rows,
  );
}
