// Looks up one candidate's result in a job or a publication.

import { buildUrl, getJson } from "../shared/api.js";
import { createElement, createFactList, createLink, createParagraph } from "../shared/dom.js";
import { createSection } from "../shared/dom.js";
import { createFieldGrid, createTextField } from "../shared/fields.js";
import { formatNumber, formatPassed } from "../shared/format.js";
import { createForm } from "../shared/forms.js";
import { createTable } from "../shared/tables.js";

/** `path` is that of the job or the publication. */
export function createLookupSection(path) {
  const idField = createTextField("Candidate's id", null, { required: true });
  const renderPreview = async () => {
    const result = await getJson(`${path}/examinees/${encodeURIComponent(idField.read())}`);
    const reportUrl = buildUrl(`${path}/candidate-reports`, { examinee_id: result.examinee_id });
    return createElement(
      "div",
      { id: "candidate", className: "card" },
      createElement("h3", {}, `Candidate ${result.examinee_id}`),
      result.absent ? createParagraph("", "Absent: the sheet is empty.") : renderResult(result),
      createParagraph("screen-only", createLink(reportUrl, "Open the candidate's printable page")),
    );
  };
  const form = createForm({
    button: "Look up",
    fields: createFieldGrid(idField),
    isPrimary: false,
    renderPreview,
  });
  return Object.assign(createSection("Look up a candidate", form), { className: "tool" });
}

function renderResult(result) {
  const sections = Object.entries(result.sections).map(([name, section]) => [
    name,
    section.absent ? "Absent" : formatNumber(section.score),
    formatNumber(section.scale_score),
    formatNumber(section.proficiency, 2),
    formatNumber(section.rank),
  ]);
  return [
    createFactList([
      ["Score", formatNumber(result.score)],
      ["Grade", result.grade],
      ["Result", formatPassed(result.passed)],
      ["Rank", formatNumber(result.rank)],
      ["Answers", `${result.correct} correct · ${result.wrong} wrong · ${result.blank} blank`],
      ...Object.entries(result.composites).map(([name, value]) => [name, formatNumber(value)]),
      ...Object.entries(result.attributes ?? {}),
      ["Protected", result.protected?.length && "An amendment would have lowered this result."],
    ]),
    createTable("Sections", ["Section", "Score", "Scale score", "Proficiency", "Rank"], sections),
  ];
}
