// Shows each fault of a rejected upload at its cell, with a button for each of its `options`.

import { createElement, createParagraph } from "../shared/dom.js";
import { createField, createOptions } from "../shared/fields.js";
import { formatCode, joinParts } from "../shared/format.js";

const quoteAll = (values) => joinParts([values].flat().map((value) => `“${value}”`));

// Button labels by option. Each takes what the suggestion adds to the option's current value.
const LABELS = {
  skip_rows: (rows) => `Row ${joinParts(rows)} is no candidate: leave it out`,
  keep_rows: (rows) => `Row ${joinParts(rows)} is a candidate: keep it`,
  key_row: (row) => (row ? `Row ${row} holds the key` : "No row holds the key"),
  ignore_columns: (names) => `Leave out the column ${quoteAll(names)}`,
  attribute_columns: (names) => `The column ${quoteAll(names)} describes the candidate`,
  id_column: (name) => `The column “${name}” holds the candidates’ ids`,
  choices: (choices) => `The choices are ${joinParts(choices)}`,
  sheet: (names) => `Read ${quoteAll(names)}`,
  header: (hasHeader) => `The file has ${hasHeader ? "a" : "no"} header row`,
  transpose: (isTransposed) => `Each row is ${isTransposed ? "an item" : "a candidate"}`,
  decimal_separator: (separator) => `1,000 is ${separator === "." ? "one thousand" : "one"}`,
  codes: (codes) =>
    joinParts(
      Object.entries(codes).map(
        ([outcome, marks]) =>
          `${marks[0] ? quoteAll(marks) : "An empty cell"} means ${formatCode(outcome).toLowerCase()}`,
      ),
    ),
};
const CUMULATIVE_OPTIONS = ["skip_rows", "keep_rows", "ignore_columns", "attribute_columns"];

/**
 * `currentOptions` are those of the rejected upload, and `schemas` describes each option.
 * `applyPatch` takes the options to set.
 */
export function renderUploadErrors(faults, currentOptions, schemas, applyPatch) {
  const offeredPatches = new Set(); // one suggestion can resolve twenty faults, and is shown once
  const isNew = (patch) => {
    const text = JSON.stringify(patch);
    return !offeredPatches.has(text) && offeredPatches.add(text);
  };
  const createControls = (fault) => {
    const buttons = fault.options.filter(isNew).map((patch) => {
      const properties = { type: "button", onclick: () => applyPatch(patch) };
      return [createElement("button", properties, describePatch(patch, currentOptions)), " "];
    });
    // The suggested encodings are only the most common ones.
    const needsValue = fault.option && (!fault.options.length || fault.option === "encoding");
    return [
      buttons.length > 0 && createParagraph("", buttons),
      needsValue &&
        isNew(fault.option) &&
        createValueForm(fault.option, schemas[fault.option], currentOptions, applyPatch),
    ];
  };
  return [
    createElement("h2", {}, "The files cannot be read yet"),
    createParagraph(
      "",
      "Nothing was stored. Answer below, or correct the file and choose it again.",
    ),
    faults.map((fault) =>
      createElement(
        "div",
        { className: "danger" },
        createParagraph("", createElement("strong", {}, formatLocation(fault))),
        createParagraph("", renderMessage(fault.message)),
        createControls(fault),
      ),
    ),
  ];
}

function renderMessage(message) {
  const parts = (message[0].toUpperCase() + message.slice(1)).split(/`([^`]+)`/);
  return parts.map((part, index) => (index % 2 ? createElement("code", {}, part) : part));
}

function formatLocation(fault) {
  return joinParts([
    fault.file && (fault.file === "options" ? "Options" : `${formatCode(fault.file)} file`),
    fault.row && `row ${fault.row}`,
    fault.column && `column “${fault.column}”`,
    fault.field,
    fault.value && `value “${fault.value}”`,
  ]);
}

function describePatch(patch, currentOptions) {
  const labels = Object.entries(patch).map(([name, value]) =>
    Object.hasOwn(LABELS, name)
      ? LABELS[name](getAddedValues(name, value, currentOptions[name]))
      : `${formatCode(name)}: ${formatValue(value)}`,
  );
  return joinParts(labels, "; ");
}

function formatValue(value) {
  if (value === null) return "default";
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** A suggestion repeats the option's current values, which its label omits. */
function getAddedValues(name, value, current) {
  const subtract = (values, others) => values.filter((entry) => ![others].flat().includes(entry));
  if (name !== "codes") return CUMULATIVE_OPTIONS.includes(name) ? subtract(value, current) : value;
  const added = Object.entries(value).map(([outcome, marks]) => [
    outcome,
    subtract(marks, current?.[outcome]),
  ]);
  return Object.fromEntries(added.filter(([, marks]) => marks.length));
}

/** Creates a form for an option without suggestions. Returns null if its type is an object. */
function createValueForm(option, optionSchema, currentOptions, applyPatch) {
  const schema = optionSchema?.anyOf?.[0] ?? optionSchema ?? {};
  const isList = schema.type === "array";
  const type = isList ? schema.items.type : schema.type;
  if (!["string", "integer"].includes(type)) return null;
  const control = schema.enum
    ? createElement("select", { required: true }, createOptions(["", ...schema.enum]))
    : createElement("input", {
        required: true,
        value: [currentOptions[option] ?? []].flat().join(", "),
      });
  const parseValue = (text) => (type === "integer" && /^\d+$/.test(text) ? Number(text) : text);
  const label = formatCode(option) + (isList ? " (list all, with commas)" : "");
  const button = createElement("button", {}, "Apply");
  const form = createElement("form", { className: "inline" }, createField(label, control), button);
  form.onsubmit = (event) => {
    event.preventDefault();
    const text = control.value;
    applyPatch({
      [option]: isList
        ? text
            .trim()
            .split(/\s*,\s*/)
            .map(parseValue)
        : parseValue(text),
    });
  };
  return form;
}
