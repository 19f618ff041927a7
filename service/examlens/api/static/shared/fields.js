// Labeled form controls. Each field is a DOM node whose `read()` returns the parsed value.

import { createButton, createElement, createParagraph, setContent } from "./dom.js";
import { parseNumber } from "./format.js";

export const createHint = (text) => text && createElement("small", {}, text);
export const createField = (label, control, hint) =>
  createElement("label", {}, label, control, createHint(hint));
export const createFieldGrid = (...fields) => createElement("div", { className: "fields" }, fields);
export const createFieldset = (legend, ...children) =>
  createElement("fieldset", {}, createElement("legend", {}, legend), children);

/** Each of `entries` is a value, or a pair of a value and its label. */
export const createOptions = (entries) =>
  entries.map((entry) =>
    Array.isArray(entry) ? new Option(entry[1], entry[0]) : new Option(entry, entry),
  );

/** An empty field reads as null. `properties` are those of the <input>. */
export function createTextField(label, value, { hint, ...properties } = {}) {
  const input = createElement("input", { autocomplete: "off", value: value ?? "", ...properties });
  return Object.assign(createField(label, input, hint), { read: () => input.value.trim() || null });
}

export function createNumberField(label, value, properties) {
  const field = createTextField(label, value, properties);
  return Object.assign(field, { read: () => parseNumber(field.control.value, label) });
}

export const createReasonField = (label = "Reason, for the record") =>
  createTextField(label, null, { required: true, maxLength: 2000, pattern: ".*\\S.*" });

/** Reads as an array with an entry for each nonempty line. */
export function createLinesField(label, hint) {
  const textarea = createElement("textarea", { rows: 3, spellcheck: false });
  const read = () =>
    textarea.value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
  return Object.assign(createField(label, textarea, hint), { read });
}

/**
 * `setOptions(entries)` replaces the options. It keeps a selected value that `entries` lacks, so
 * that a setting is never replaced silently.
 */
export function createSelectField(label, entries, value, { hint, ...properties } = {}) {
  const select = createElement("select", properties);
  let serializedEntries;
  const setOptions = (newEntries, selected = select.value) => {
    if (serializedEntries === JSON.stringify(newEntries)) return;
    serializedEntries = JSON.stringify(newEntries);
    const options = createOptions(newEntries);
    const isMissing = selected && !options.some((option) => option.value === selected);
    setContent(select, options, isMissing && new Option(`${selected} (not available)`, selected));
    if (selected) select.value = selected;
  };
  setOptions(entries, value ?? "");
  const read = () => select.value || null;
  return Object.assign(createField(label, select, hint), { read, setOptions });
}

export function createCheckbox(label, checked, hint) {
  const input = createElement("input", { type: "checkbox", checked: Boolean(checked) });
  const field = createElement(
    "label",
    { className: "choice" },
    input,
    " ",
    label,
    createHint(hint),
  );
  return Object.assign(field, { read: () => input.checked });
}

/**
 * A variable number of rows, which reads as an array. `createRow` takes one of `values`, or
 * undefined for a new row, and returns `{fields, read}`. `noun` names a row on the buttons.
 */
export function createRowList(noun, values, createRow) {
  const [container, readers] = [createElement("div", {}), new Map()];
  const notifyForm = () => container.dispatchEvent(new Event("input", { bubbles: true }));
  const addRow = (value) => {
    const { fields, read } = createRow(value);
    const removeButton = createButton(`Remove this ${noun}`, () => {
      readers.delete(row);
      row.remove();
      addButton.focus();
      notifyForm();
    });
    const row = createElement("div", { className: "inline form-row" }, fields, removeButton);
    readers.set(row, read);
    return container.appendChild(row);
  };
  const addButton = createButton(`Add a ${noun}`, () => {
    const row = addRow();
    notifyForm();
    row.querySelector("input, select, textarea").focus();
  });
  values.forEach(addRow);
  const list = createElement("div", {}, container, createParagraph("", addButton));
  return Object.assign(list, { read: () => [...readers.values()].map((read) => read()) });
}

/** `Object.fromEntries`, but a repeated key is an error. `label` names the list in the message. */
export function buildUniqueObject(entries, label) {
  const keys = entries.map(([key]) => key);
  const duplicate = keys.find((key, index) => keys.indexOf(key) !== index);
  if (duplicate !== undefined) throw new Error(`${label}: “${duplicate}” is listed twice.`);
  return Object.fromEntries(entries);
}

export const omitNulls = (object) =>
  Object.fromEntries(Object.entries(object).filter(([, value]) => (value ?? null) !== null));
