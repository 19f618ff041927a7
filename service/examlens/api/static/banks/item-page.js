// One item of a bank: its parameters, its history, and a form for its status and attributes.

import { startPage } from "../shared/access.js";
import {
  buildPageUrl,
  buildPath,
  getJson,
  getPageParameter,
  openPage,
  patch,
} from "../shared/api.js";
import { createChart } from "../shared/chart.js";
import { createFactList, createLink, createPanel, createSection, showPage } from "../shared/dom.js";
import { buildUniqueObject, createFieldGrid, createReasonField } from "../shared/fields.js";
import { createRowList, createSelectField, createTextField } from "../shared/fields.js";
import { formatCode, formatDate, formatKey, formatNumber, joinParts } from "../shared/format.js";
import { createForm } from "../shared/forms.js";
import { createPagedTable } from "../shared/tables.js";
import { STATUS_OPTIONS } from "./items.js";

const Z_95 = 1.96;

startPage(async () => {
  const bankId = getPageParameter("bank");
  const path = buildPath("banks", bankId, "items", getPageParameter("item"));
  const [bank, item] = await Promise.all([getJson(buildPath("banks", bankId)), getJson(path)]);
  const formatEstimate = (name) =>
    joinParts(
      [name, `${name}_se`].map((field) => formatNumber(item.proficiency?.[field], 2)),
      " ± ",
    );
  showPage(
    {
      title: `Item ${item.item_id}`,
      parentLink: createLink(buildPageUrl({ bank: bank.id }), `Back to ${bank.name}`),
    },
    createFactList([
      ["Status", formatCode(item.status)],
      ["Key", formatKey(item)],
      ["Difficulty", formatEstimate("b")],
      ["Discrimination", formatEstimate("a")],
      ["Guessing", item.proficiency?.c && formatEstimate("c")],
      ["Exposure", formatNumber(item.exposure)],
      ["Topics", joinParts(item.topics)],
      ...Object.entries(item.attributes),
    ]),
    createSection("History", renderHistoryChart(item.history), renderHistoryTable(item.history)),
    createEditPanel(path, bank, item),
  );
});

function renderHistoryChart(history) {
  const pooled = history
    .filter(({ b }) => b !== null)
    .map(({ bank_version, b }) => ({ x: bank_version, y: b }));
  // `drift` is relative to the pooled difficulty of the preceding entry.
  const sittings = history.flatMap(({ bank_version, drift, drift_se, drifted }, index) => {
    const previousDifficulty = history[index - 1]?.b ?? null;
    if (drift === null || previousDifficulty === null) return [];
    return {
      x: bank_version,
      y: previousDifficulty + drift,
      margin: Z_95 * (drift_se ?? 0),
      drifted,
    };
  });
  return createChart({
    title: "Difficulty over the bank's versions",
    xLabel: "Version of the bank",
    yLabel: "Difficulty",
    hasIntegerX: true,
    series: [
      { name: "The bank's value", points: pooled, hasLine: true, hasMarkers: true },
      {
        name: "One sitting, with its 95% interval",
        points: sittings.filter(({ drifted }) => !drifted),
        hasMarkers: true,
      },
      {
        name: "A sitting with drift",
        points: sittings.filter(({ drifted }) => drifted),
        hasMarkers: true,
      },
    ],
  });
}

function renderHistoryTable(history) {
  const toRow = (entry) => [
    formatNumber(entry.bank_version),
    entry.created_at && formatDate(entry.created_at),
    formatCode(entry.kind),
    joinParts([formatCode(entry.status), entry.drifted && "drifted"]),
    entry.key,
    formatNumber(entry.examinee_count),
    formatNumber(entry.b, 2),
    joinParts([formatNumber(entry.drift, 2), formatNumber(entry.drift_se, 2)], " ± "),
  ];
  const headings = [
    "Version",
    "Date",
    "Change",
    "Status",
    "Key",
    "Candidates",
    "Difficulty",
    "Drift",
  ];
  return createPagedTable("History", headings, history, toRow);
}

function createEditPanel(path, bank, item) {
  const status = createSelectField("New status", STATUS_OPTIONS, item.status);
  const rows = createRowList("property", Object.entries(item.attributes), ([name, value] = []) => {
    const nameField = createTextField("Property", name, { required: true });
    const valueField = createTextField("Value", value, { required: true });
    // An <input> drops line breaks, so an unedited value is sent as it was stored.
    const initialValue = valueField.read();
    const read = () => [
      nameField.read(),
      valueField.read() === initialValue ? value : valueField.read(),
    ];
    return { fields: [nameField, valueField], read };
  });
  const reason = createReasonField();
  const action = async () => {
    const removals = Object.fromEntries(Object.keys(item.attributes).map((name) => [name, null]));
    const attributes = { ...removals, ...buildUniqueObject(rows.read(), "Properties") };
    await patch(path, { status: status.read(), attributes, reason: reason.read() });
    openPage({ bank: bank.id, item: item.item_id });
  };
  const fields = [createFieldGrid(status), rows, reason];
  return createPanel("Change the item", createForm({ button: "Save the item", fields, action }));
}
