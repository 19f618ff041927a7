// The form that requests an assembly of forms from a bank.

import { buildPath, openPage, post } from "../shared/api.js";
import { createDetails, createElement } from "../shared/dom.js";
import { createCheckbox, createFieldGrid, createFieldset, createHint } from "../shared/fields.js";
import { createLinesField, createNumberField, createRowList } from "../shared/fields.js";
import { createSelectField, omitNulls } from "../shared/fields.js";
import { createForm } from "../shared/forms.js";
import { listAttributeNames } from "./items.js";

const REQUIRED = { required: true };
const ONE_ID_PER_LINE = "One item id on each line.";

export function createAssemblyForm(bank, items) {
  const sections = Object.keys(bank.sections);
  const attributeNames = listAttributeNames(items);
  const size = {
    section: Object.assign(createSelectField("Section", sections), {
      hidden: sections.length === 1,
    }),
    form_count: createNumberField("Number of forms", 2, REQUIRED),
    item_count: createNumberField("Items in each form", null, REQUIRED),
    max_overlap: createNumberField("Most items that two forms share", null, {
      hint: "By default, only those that every form must have.",
    }),
  };
  const limits = {
    anchor_count: createNumberField("Fewest well-calibrated items in each form"),
    max_exposure: createNumberField("Highest exposure of an item"),
    time_limit_seconds: createNumberField("Time limit, in seconds", 10),
    include: createLinesField("Items that every form has", ONE_ID_PER_LINE),
    exclude: createLinesField("Items that no form has", ONE_ID_PER_LINE),
    allow_pretest: createCheckbox("Pretest items may be used"),
  };
  const enemies = createRowList("group of enemies", [], () => {
    const field = createLinesField("Items of which a form has at most one", ONE_ID_PER_LINE);
    return { fields: field, read: field.read };
  });
  const [goal, constraints] = [createGoalFields(), createConstraintRows(items, attributeNames)];
  const action = async () => {
    const entries = Object.entries({ ...size, ...limits, enemies, constraints });
    const values = Object.fromEntries(entries.map(([name, field]) => [name, field.read()]));
    const assembly = await post(buildPath("banks", bank.id, "assemblies"), {
      ...omitNulls(values),
      ...goal.read(),
    });
    openPage({ assembly: assembly.id });
  };
  const fields = [
    createFieldGrid(Object.values(size)),
    goal,
    createFieldset("Blueprint", createHint("Every form meets each constraint."), constraints),
    createDetails("Further limits", createFieldGrid(Object.values(limits)), enemies),
  ];
  return createForm({ button: "Assemble", fields, action });
}

function createGoalFields() {
  const goalFields = {
    maximize_at: createRowList("point", [0], (value) => {
      const field = createNumberField("At proficiency", value, REQUIRED);
      return { fields: field, read: field.read };
    }),
    targets: createRowList("target", [0], (value) => {
      const fields = [
        createNumberField("Proficiency of the target", value, REQUIRED),
        createNumberField("Information"),
        createNumberField("Expected points"),
      ];
      const read = () => {
        const [proficiency, information, expected_score] = fields.map((field) => field.read());
        return { proficiency, information, expected_score };
      };
      return { fields, read };
    }),
    match_item_ids: createLinesField("Items of the earlier form", ONE_ID_PER_LINE),
  };
  const goal = createSelectField("The forms should", [
    ["maximize_at", "Be as precise as possible"],
    ["targets", "Meet targets"],
    ["match_item_ids", "Match an earlier form"],
  ]);
  // A disabled <fieldset> exempts its required controls from validation.
  const fieldsets = Object.entries(goalFields).map(([name, field]) =>
    createElement("fieldset", { name }, field),
  );
  goal.oninput = () => {
    for (const fieldset of fieldsets)
      fieldset.hidden = fieldset.disabled = fieldset.name !== goal.read();
  };
  goal.oninput();
  const read = () => ({ [goal.read()]: goalFields[goal.read()].read() });
  return Object.assign(createFieldset("Goal", createFieldGrid(goal), fieldsets), { read });
}

function createConstraintRows(items, attributeNames) {
  const listValues = (name) => {
    const getValues = (item) => (name === "topics" ? item.topics : (item.attributes[name] ?? []));
    return [...new Set(items.flatMap(getValues))].sort();
  };
  const names = [
    ["topics", "Topic"],
    ...attributeNames.filter((name) => !["topics", "text"].includes(name)),
  ];
  return createRowList("constraint", [], () => {
    const attribute = createSelectField("Items whose", names);
    const value = createSelectField("Is", listValues("topics"), null, REQUIRED);
    attribute.oninput = () => value.setOptions(listValues(attribute.read()), "");
    const [min, max] = [createNumberField("At least"), createNumberField("At most")];
    const read = () => ({
      name: `${attribute.control.selectedOptions[0].text}: ${value.read()}`.slice(0, 200),
      where: { [attribute.read()]: [value.read()] },
      min: min.read(),
      max: max.read(),
    });
    return { fields: [attribute, value, min, max], read };
  });
}
