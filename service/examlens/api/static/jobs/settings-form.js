// The fields of a job request. A setting without a field of its own is edited as JSON.

import { getJson, listAll, listStandards } from "../shared/api.js";
import { createDetails, createElement, setContent } from "../shared/dom.js";
import { createCheckbox, createField, createFieldGrid, createHint } from "../shared/fields.js";
import { createNumberField, createSelectField, createTextField } from "../shared/fields.js";
import { formatDate, parseJsonObject } from "../shared/format.js";
import { createErrorBox } from "../shared/forms.js";
import { listColumns } from "./columns.js";
import { createCompositeFields, createGradeFields } from "./rule-fields.js";
import { createPassFields, createRankingFields } from "./rule-fields.js";

const MAX_CALIBRATION_OPTIONS = 500;
const SETTINGS_WITH_FIELDS = [
  "pass_rule",
  "grades",
  "composites",
  "ranking",
  "allow_different_items",
  "scale",
  "similarity",
  "anchors",
  "calibration_id",
  "raters",
];

/** Returns the settings that have no field and differ from their defaults. */
export async function getFurtherSettings(settings) {
  const defaults = await getJson("page-assets/job-defaults.json");
  // A stored job has its resolved estimator, whose default is `eap` unless the job is frozen.
  if (settings.estimator && !settings.calibration_id) defaults.estimator = "eap";
  const isFurther = ([name, value]) =>
    !SETTINGS_WITH_FIELDS.includes(name) &&
    JSON.stringify(value) !== JSON.stringify(defaults[name]);
  return Object.fromEntries(Object.entries(settings).filter(isFurther));
}

/** The fields start from `previousJob`, if any. `read()` returns a request without `dataset_id`. */
export async function createSettingsFields(dataset, previousJob) {
  const settings = previousJob?.settings ?? {};
  const [furtherSettings, banks, calibrations] = await Promise.all([
    getFurtherSettings(settings),
    listAll("v1/banks"),
    getJson("v1/calibrations", { limit: MAX_CALIBRATION_OPTIONS }),
  ]);
  const columnFields = [];
  const createColumnField = (label, value) => {
    const field = createSelectField(label, [], value, { required: true });
    columnFields.push(field);
    return field;
  };
  const name = createTextField("Name of the job (optional)", previousJob?.name, { maxLength: 200 });
  const scale = createScaleFields(settings.scale);
  const equating = createEquatingFields(settings, banks, calibrations.data);
  const composites = createCompositeFields(settings.composites, createColumnField);
  const pass = createPassFields(settings.pass_rule, createColumnField, equating.standardField);
  const grades = createGradeFields(settings.grades, createColumnField);
  const ranking = createRankingFields(settings, createColumnField, dataset.attributes);
  const similarity = createSimilarityFields(settings.similarity, dataset.attributes);
  const raters = dataset.rater_item_ids.length > 0 && createRaterFields(settings.raters);
  const further = createFurtherFields(furtherSettings);

  const createGroup = (title, fields, isSet) =>
    Object.assign(createDetails(title, fields), { open: Boolean(isSet) });
  const container = createElement(
    "div",
    {},
    createFieldGrid(name),
    createGroup("Reporting scale", scale, settings.scale),
    createGroup("Equating", equating, settings.anchors ?? settings.calibration_id),
    createGroup("Composites", composites, composites.getNames().length),
    [pass, grades],
    createGroup("Ranking", ranking, settings.ranking || settings.allow_different_items),
    createGroup("Copied answers", similarity, settings.similarity),
    raters && createGroup("Raters", raters, true),
    createGroup("Further settings", further, Object.keys(furtherSettings).length),
  );
  const updateColumns = () => {
    const hasScale = [scale, equating, further].some((fields) => fields.maySetScale());
    const columns = listColumns(dataset, { compositeNames: composites.getNames(), hasScale });
    columns.push(...further.getImportNames().map((name) => [name, `${name} (imported)`]));
    for (const field of columnFields) field.setOptions([["", "Choose a score"], ...columns]);
  };
  container.addEventListener("input", updateColumns);
  updateColumns();

  const read = () => {
    const groups = [scale, equating, composites, pass, grades, ranking, similarity, raters];
    const values = groups.filter(Boolean).map((fields) => fields.read());
    return further.mergeInto(Object.assign({ name: name.read() }, ...values));
  };
  return Object.assign(container, { read });
}

function createScaleFields(scale) {
  const fields = {
    intercept: createNumberField("Scale mean", scale?.intercept, {
      hint: "At proficiency 0, such as 500.",
    }),
    slope: createNumberField("Scale spread", scale?.slope, {
      hint: "Per unit of proficiency, such as 100.",
    }),
    decimals: createNumberField("Scale decimals", scale?.decimals),
    minimum: createNumberField("Lowest scale score", scale?.minimum),
    maximum: createNumberField("Highest scale score", scale?.maximum),
  };
  const isSet = () => Object.values(fields).some(({ control }) => control.value.trim());
  const read = () => {
    if (!isSet()) return { scale: null };
    const values = Object.fromEntries(
      Object.entries(fields).map(([key, field]) => [key, field.read()]),
    );
    if (values.intercept === null || values.slope === null) {
      throw new Error("Reporting scale: give both the mean and the spread, or clear its fields.");
    }
    return { scale: { ...scale, ...values } };
  };
  return Object.assign(createFieldGrid(Object.values(fields)), { read, maySetScale: isSet });
}

function createEquatingFields(
  { anchors, calibration_id: frozenId, pass_rule: rule },
  banks,
  calibrations,
) {
  const initialId = anchors?.bank_id ?? anchors?.calibration_id ?? frozenId;
  const options = [
    ["", "None"],
    ...banks.map(({ id, name }) => [id, `Bank: ${name}`]),
    ...calibrations.map(({ id, name, created_at }) => [
      id,
      `${name ?? id}, ${formatDate(created_at)}`,
    ]),
  ];
  // A bank's version, or an old calibration, is not among the listed ones.
  if (initialId && !options.some(([id]) => id === initialId)) {
    options.push([initialId, "As in the last job"]);
  }
  const reference = createSelectField("Earlier exam or bank", options, initialId);
  const isFrozen = createCheckbox(
    "Keep all item parameters fixed",
    frozenId,
    "For late sheets, or a form whose items are all calibrated.",
  );
  const noStandard = [["", "None"]];
  const standardField = createSelectField("Standard of the bank", noStandard, rule?.standard);
  const errorBox = createElement("div", {});
  const getBank = () => banks.find(({ id }) => id === reference.read());

  const updateStandards = async () => {
    const bank = getBank();
    const standards = bank ? await listStandards(bank.id) : [];
    if (bank !== getBank()) return; // the selection has changed during the request
    const names = new Set(standards.map(({ name }) => name));
    if (rule?.standard && reference.read() === (initialId ?? null)) names.add(rule.standard);
    standardField.setOptions([...noStandard, ...names]);
    standardField.hidden = standardField.control.length === 1;
  };
  reference.oninput = () =>
    updateStandards().catch((error) => setContent(errorBox, createErrorBox(error)));
  reference.oninput();

  const read = () => {
    const [id, bank] = [reference.read(), getBank()];
    if (!id) return { anchors: null, calibration_id: null };
    if (isFrozen.read()) return { anchors: null, calibration_id: bank?.calibration_id ?? id };
    if (anchors && id === initialId) return { anchors, calibration_id: null };
    return { anchors: bank ? { bank_id: id } : { calibration_id: id }, calibration_id: null };
  };
  const hint = createHint(
    "Common items put this exam on the earlier scale. Where this form is empty, the earlier " +
      "scale applies, with the grades and pass marks that are set on it.",
  );
  const container = createElement("div", {}, hint, reference, isFrozen, errorBox);
  return Object.assign(container, { read, standardField, maySetScale: reference.read });
}

function createSimilarityFields(similarity, attributes) {
  const isEnabled = createCheckbox("Look for copied answers", similarity);
  const options = [["", "All candidates"], ...attributes];
  const within = createSelectField("Compare within", options, similarity?.within);
  isEnabled.oninput = () => (within.hidden = !isEnabled.read());
  isEnabled.oninput();
  const read = () => ({
    similarity: isEnabled.read() ? { ...similarity, within: within.read() } : null,
  });
  return Object.assign(createElement("div", {}, isEnabled, createFieldGrid(within)), { read });
}

function createRaterFields(raters) {
  const options = [
    ["", "As in the earlier exam, or the mean"],
    ["mean", "The mean of the ratings"],
    ["adjusted", "Adjusted for the raters' severity"],
  ];
  const points = createSelectField("Points for a script", options, raters?.points);
  const read = () => ({
    raters: raters || points.read() ? { ...raters, points: points.read() } : null,
  });
  return Object.assign(createFieldGrid(points), { read });
}

function createFurtherFields(settings) {
  const value = Object.keys(settings).length ? JSON.stringify(settings) : "";
  const textarea = createElement("textarea", { rows: 3, spellcheck: false, value });
  const mergeInto = (request) => {
    const further = parseJsonObject(textarea.value, "settings");
    const isSet = (name) => Object.keys(request[name] ?? {}).length > 0;
    const conflict = Object.keys(further).find(isSet);
    if (conflict) throw new Error(`“${conflict}” is set both in its fields and in the JSON.`);
    return { ...request, ...further };
  };
  const getImportNames = () => {
    try {
      return Object.keys(JSON.parse(textarea.value).imports ?? {});
    } catch {
      return []; // the JSON is empty or still being typed
    }
  };
  const field = createField(
    "Settings, as JSON",
    textarea,
    'Optional. For example: {"model": "2pl"}',
  );
  return Object.assign(field, {
    mergeInto,
    getImportNames,
    maySetScale: () => textarea.value.includes("scale"),
  });
}
