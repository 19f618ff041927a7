// Links to the printable reports of a school or another group.

import { buildJobPath, buildUrl, getJson } from "../shared/api.js";
import {
  createElement,
  createLink,
  createParagraph,
  getElement,
  setContent,
} from "../shared/dom.js";
import { createField, createOptions } from "../shared/fields.js";
import { handlePreview } from "../shared/forms.js";

const MAX_GROUP_OPTIONS = 1000;

export function initGroupReports(job, attributes) {
  const path = buildJobPath(job.id);
  getElement("groups").hidden = !attributes.length;
  setContent(getElement("attribute"), createOptions(attributes));
  handlePreview(getElement("groups-form"), getElement("group-links"), async () => {
    const attribute = getElement("attribute").value;
    const groups = await getJson(`${path}/groups`, { attribute, limit: MAX_GROUP_OPTIONS });
    return [
      renderGroupSelector(path, attribute, groups),
      createParagraph(
        "links",
        createLink(buildUrl(`${path}/group-reports`, { attribute }), "The reports of all groups"),
        createLink(buildUrl(`${path}/groups.csv`, { attribute }), "All groups as a table (CSV)"),
      ),
    ];
  });
}

function renderGroupSelector(path, attribute, groups) {
  const names = groups.data.map(({ group }) => group).filter((name) => name !== null);
  if (!names.length) return createParagraph("", "No candidate has a value here.");
  const control = groups.next_cursor
    ? createElement("input", { value: names[0] }) // too many to list
    : createElement("select", {}, createOptions(names));
  const links = createParagraph("links");
  control.oninput = () => {
    const query = { attribute, group: control.value };
    setContent(
      links,
      createLink(buildUrl(`${path}/group-reports`, query), "This group's report"),
      createLink(buildUrl(`${path}/candidate-reports`, query), "A page for each of its candidates"),
    );
  };
  control.oninput();
  return [createElement("div", { className: "inline" }, createField("Group", control)), links];
}
