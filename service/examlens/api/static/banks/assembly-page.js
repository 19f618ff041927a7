// An assembly's page: its progress, and then its forms with their curves.

import { startPage } from "../shared/access.js";
import { buildPageUrl, buildPath, createIdempotencyHeaders, getJson } from "../shared/api.js";
import { getPageParameter, post } from "../shared/api.js";
import { createChart } from "../shared/chart.js";
import { createDetails, createElement, createFactList, createLink } from "../shared/dom.js";
import {
  createParagraph,
  createSection,
  setContent,
  showAndFocus,
  showPage,
} from "../shared/dom.js";
import {
  formatCount,
  formatDate,
  formatKey,
  formatNumber,
  formatPercent,
  joinParts,
} from "../shared/format.js";
import { createForm } from "../shared/forms.js";
import { formatFailure, waitForTask } from "../shared/progress.js";
import { createPagedTable } from "../shared/tables.js";
import { createItemLink } from "./items.js";

const STAGE_LABELS = { queued: "Waiting for its turn" };
const CONSTRAINT_LABELS = new Map([
  ["item_count", "Items"],
  ["include", "Required items"],
  ["exclude", "Excluded items"],
  ["max_overlap", "Items shared with another form"],
  ["anchor_count", "Well-calibrated items"],
  ["enemies", "Enemy items"],
]);
const CURVE_LABELS = { information: "Information", expected_score: "Expected points" };

startPage(async () => {
  const path = buildPath("assemblies", getPageParameter("assembly"));
  let assembly = await getJson(path);
  const bank = await getJson(buildPath("banks", assembly.bank_id));
  const { form_count: formCount, item_count: itemCount } = assembly.request;
  const facts = [
    `${formatCount(formCount, "form")} of ${formatCount(itemCount, "item")}`,
    `version ${assembly.bank_version} of the bank`,
    formatDate(assembly.created_at),
  ];
  const [status, results] = [
    createElement("div", { ariaLive: "polite" }),
    createElement("div", {}),
  ];
  showPage(
    {
      title: `Forms from ${bank.name}`,
      parentLink: createLink(buildPageUrl({ bank: bank.id }), "Back to the bank"),
      subtitle: joinParts(facts, " · "),
    },
    [status, results],
  );
  assembly = await waitForTask(results, assembly, {
    path,
    noun: "assembly",
    stageLabels: STAGE_LABELS,
  });
  if (assembly.status !== "succeeded") {
    return setContent(status, createParagraph("danger", formatFailure(assembly, "assembly")));
  }
  setContent(
    status,
    createParagraph(assembly.forms.length ? "good" : "danger", assembly.message),
    assembly.warnings.map((warning) => createParagraph("caution", warning)),
  );
  if (!assembly.forms.length) return;
  setContent(
    results,
    createParagraph("screen-only", createLink(`${path}/forms.csv`, "Download all forms (CSV)")),
    createSection("Curves", renderCurves(assembly.forms)),
    assembly.forms.map((form) => renderForm(form, path, bank)),
  );
});

function renderCurves(forms) {
  const selectPoints = ({ curves }, field) =>
    curves
      .filter((point) => point[field] !== null)
      .map((point) => ({ x: point.proficiency, y: point[field] }))
      .sort((a, b) => a.x - b.x);
  const renderChart = ([field, label]) =>
    createChart({
      title: `${label} of each form`,
      xLabel: "Proficiency",
      yLabel: label,
      series: [
        ...forms.map((form) => ({
          name: `Form ${form.form}`,
          points: selectPoints(form, field),
          hasLine: true,
        })),
        { name: "Target", points: selectPoints(forms[0], `target_${field}`), hasMarkers: true },
      ],
    });
  const rows = forms.flatMap(({ form, curves }) =>
    curves.map((point) => [form, point.proficiency, point.information, point.expected_score]),
  );
  const headings = ["Form", "Proficiency", ...Object.values(CURVE_LABELS)];
  const table = createPagedTable("Curves", headings, rows, (row) =>
    row.map((value) => formatNumber(value, 2)),
  );
  return [
    createElement("div", { className: "charts" }, Object.entries(CURVE_LABELS).map(renderChart)),
    Object.assign(createDetails("The curves as a table", table), { className: "panel" }),
  ];
}

function renderForm(form, path, bank) {
  const formatConstraint = ({ name, min, max, value }) => {
    const bounds = joinParts([
      min !== null && `at least ${formatNumber(min)}`,
      max !== null && `at most ${formatNumber(max)}`,
    ]);
    return [
      CONSTRAINT_LABELS.get(name) ?? name,
      formatNumber(value) + (min === max ? "" : ` (${bounds})`),
    ];
  };
  const toRow = (item) => [
    createItemLink(bank.id, item.item_id),
    formatKey(item),
    joinParts(item.topics),
  ];
  const csvUrl = `${path}/forms/${form.form}/items.csv`;
  return createSection(
    `Form ${form.form}`,
    createFactList([
      ["Highest score", formatCount(form.max_points, "point")],
      ...Object.entries(form.raw_cuts).map(([name, cut]) => [
        `Pass mark for “${name}”`,
        formatCount(cut, "point"),
      ]),
      ...form.constraints.map(formatConstraint),
    ]),
    createPagedTable(`Items of form ${form.form}`, ["Item", "Key", "Topics"], form.items, toRow),
    createParagraph(
      "screen-only",
      createLink(csvUrl, `Download the items file of form ${form.form} (CSV)`),
    ),
    Object.keys(form.raw_cuts).length > 0 && createAnnouncementForm(form, bank),
  );
}

/** Stores the form in the bank, so that later updates of the bank do not move its raw cuts. */
function createAnnouncementForm(form, bank) {
  const headers = createIdempotencyHeaders();
  const action = async (outcome) => {
    const stored = await post(
      buildPath("banks", bank.id, "forms"),
      { item_ids: form.item_ids },
      {},
      headers,
    );
    const formatCut = ([name, cut]) => {
      const { accuracy, expected_pass_share: passRate } = stored.predicted_accuracy[name];
      const prediction = `${formatPercent(passRate)} are expected to pass, and ${formatPercent(accuracy)} of decisions to be right`;
      return createParagraph(
        "good",
        `The pass mark for “${name}” is fixed at ${formatCount(cut, "point")}. ${prediction}.`,
      );
    };
    const warnings = stored.warnings.map((warning) => createParagraph("caution", warning));
    showAndFocus(outcome, Object.entries(stored.raw_cuts).map(formatCut), warnings);
  };
  return createForm({
    button: `Fix the pass marks of form ${form.form}`,
    isPrimary: false,
    action,
  });
}
