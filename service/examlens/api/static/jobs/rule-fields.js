// The fields of the release rules. Each group's `read()` returns its part of a job request.
// `createColumnField(label, value)` creates a <select> of the columns that rules can reference.

import { createElement } from "../shared/dom.js";
import { buildUniqueObject, createCheckbox, createFieldGrid } from "../shared/fields.js";
import { createFieldset, createHint, createNumberField } from "../shared/fields.js";
import { createRowList, createSelectField, createTextField } from "../shared/fields.js";

const REQUIRED = { required: true };

export function createPassFields(rule, createColumnField, standardField) {
  const { score, ...otherMinimums } = rule?.minimums ?? {};
  const passMark = createNumberField("Pass mark", score, { hint: "In total points." });
  const rows = createRowList("minimum", Object.entries(otherMinimums), ([column, minimum] = []) => {
    const fields = [
      createColumnField("Minimum on", column),
      createNumberField("At least", minimum, REQUIRED),
    ];
    return { fields, read: () => fields.map((field) => field.read()) };
  });
  const read = () => {
    const entries = [["score", passMark.read()], ...rows.read()].filter(
      ([, value]) => value !== null,
    );
    const [minimums, standard] = [buildUniqueObject(entries, "Passing"), standardField.read()];
    if (!standard) return { pass_rule: entries.length ? { minimums } : null };
    const cuts = standard === rule?.standard ? rule.cuts : {};
    return { pass_rule: { minimums, standard, cuts } };
  };
  const hint = createHint("A candidate must reach the pass mark and every further minimum.");
  const grid = createFieldGrid(passMark, standardField);
  return Object.assign(createFieldset("Passing", hint, grid, rows), { read });
}

export function createGradeFields(grades, createColumnField) {
  const column = createColumnField("Grades are based on", grades?.on ?? "score");
  const otherwise = createTextField("Grade below all boundaries", grades?.otherwise);
  const boundaries = Object.entries(grades?.minimums ?? {}).sort(([, a], [, b]) => b - a);
  const rows = createRowList("grade", boundaries, ([name, minimum] = []) => {
    const fields = [
      createTextField("Grade", name, REQUIRED),
      createNumberField("From", minimum, REQUIRED),
    ];
    return { fields, read: () => fields.map((field) => field.read()) };
  });
  const read = () => {
    const entries = rows.read();
    if (!entries.length && otherwise.read()) {
      throw new Error("Grades: add a grade, or clear the grade below all boundaries.");
    }
    const minimums = buildUniqueObject(entries, "Grades");
    return {
      grades: entries.length ? { on: column.read(), minimums, otherwise: otherwise.read() } : null,
    };
  };
  return Object.assign(createFieldset("Grades", createFieldGrid(column, otherwise), rows), {
    read,
  });
}

export function createRankingFields(settings, createColumnField, attributes) {
  const { ranking } = settings;
  const [firstColumn = "score", ...tieBreakers] = ranking?.by ?? [];
  const column = createColumnField("Rank by", firstColumn);
  const groupOptions = [["", "All candidates"], ...attributes];
  const within = createSelectField("Rank within", groupOptions, ranking?.within);
  const rows = createRowList("tie-breaker", tieBreakers, (value) => {
    const field = createColumnField("Then by", value);
    return { fields: field, read: field.read };
  });
  const allowsDifferentItems = createCheckbox(
    "Compare points across different items",
    settings.allow_different_items,
    "Only if the regulations treat points on different forms or electives as equal.",
  );
  const read = () => {
    const by = [column.read(), ...rows.read()];
    const isDefault = !ranking && by.length === 1 && by[0] === "score" && !within.read();
    return {
      ranking: isDefault ? null : { by, within: within.read() },
      allow_different_items: allowsDifferentItems.read(),
    };
  };
  const fields = [createFieldGrid(column, within), rows, allowsDifferentItems];
  return Object.assign(createElement("div", {}, ...fields), { read });
}

/** The result also has `getNames()`, which does not validate the other fields. */
export function createCompositeFields(composites, createColumnField) {
  const list = createRowList("composite", Object.entries(composites ?? {}), (entry = []) =>
    createCompositeRow(entry[0], entry[1], createColumnField),
  );
  const hint = createHint("A composite is a weighted sum, such as 3 × Maths + 2 × Essay.");
  return Object.assign(createElement("div", {}, hint, list), {
    read: () => ({ composites: buildUniqueObject(list.read(), "Composites") }),
    getNames: () =>
      [...list.querySelectorAll(".composite-name")]
        .map(({ value }) => value.trim())
        .filter(Boolean),
  });
}

function createCompositeRow(name, composite, createColumnField) {
  const nameProperties = { required: true, className: "composite-name" };
  const nameField = createTextField("Name of the composite", name, nameProperties);
  const decimals = createNumberField("Decimals of the composite", composite?.decimals);
  const standardize = createCheckbox("Standardize each part first", composite?.standardize);
  const isAbsentZero = createCheckbox("A missed section counts as 0", composite?.absent === "zero");
  const initialParts = composite ? Object.entries(composite.weights) : [undefined];
  const parts = createRowList("part", initialParts, ([column, weight = 1] = []) => {
    const groupIndex = composite?.electives.findIndex((group) => group.includes(column)) ?? -1;
    const fields = [
      createColumnField("Part", column),
      createNumberField("Weight", weight, REQUIRED),
      createTextField("Elective group", groupIndex < 0 ? null : `${groupIndex + 1}`),
    ];
    return { fields, read: () => fields.map((field) => field.read()) };
  });
  const read = () => {
    const entries = parts.read();
    const weights = buildUniqueObject(entries, `Composite ${nameField.read()}`);
    const groups = Map.groupBy(
      entries.filter(([, , group]) => group),
      ([, , group]) => group,
    );
    const norms = Object.entries(standardize.read() ? (composite?.norms ?? {}) : {});
    const value = {
      weights,
      electives: [...groups.values()].map((group) => group.map(([column]) => column)),
      standardize: standardize.read(),
      norms: Object.fromEntries(norms.filter(([column]) => Object.hasOwn(weights, column))),
      absent: isAbsentZero.read() ? "zero" : "null",
      decimals: decimals.read(),
    };
    return [nameField.read(), value];
  };
  const hint = createHint("Of the parts with the same elective group, only the best counts.");
  const children = [createFieldGrid(nameField, decimals), parts, hint, standardize, isAbsentZero];
  return { fields: createElement("div", { className: "card" }, children), read };
}
