// A bank's page: its items, standards, assemblies and versions.

import { startPage } from "../shared/access.js";
import { buildPageUrl, buildPath, createIdempotencyHeaders, getJson } from "../shared/api.js";
import { getPageParameter, listAll, listStandards, openPage, post } from "../shared/api.js";
import { createElement, createLink, createPanel, createParagraph } from "../shared/dom.js";
import { createSection, setContent, showPage } from "../shared/dom.js";
import { createFieldGrid, createNumberField, createSelectField } from "../shared/fields.js";
import { createTextField } from "../shared/fields.js";
import {
  formatCode,
  formatCount,
  formatDate,
  formatKey,
  formatNumber,
  joinParts,
} from "../shared/format.js";
import { createForm } from "../shared/forms.js";
import { createPagedTable } from "../shared/tables.js";
import { createAssemblyForm } from "./assembly-form.js";
import { STATUS_OPTIONS, createItemLink } from "./items.js";

startPage(async () => {
  const path = buildPath("banks", getPageParameter("bank"));
  const bank = await getJson(path);
  const [standards, items, assemblies, versions] = await Promise.all([
    listStandards(bank.id),
    ...["items", "assemblies", "versions"].map((name) => listAll(`${path}/${name}`)),
  ]);
  const facts = [
    formatCount(bank.item_count, "item"),
    formatCount(bank.sitting_count, "sitting"),
    `version ${bank.version}`,
  ];
  showPage(
    { title: bank.name, subtitle: joinParts(facts, " · ") },
    createSection(
      "Items",
      renderItemBrowser(bank, items),
      createParagraph("screen-only", createLink(`${path}/items.csv`, "Download the items (CSV)")),
    ),
    createSection("Standards", renderStandards(bank, standards), createStandardPanel(path, bank)),
    createSection(
      "Assembled forms",
      renderAssemblies(assemblies),
      createPanel("Assemble forms", createAssemblyForm(bank, items)),
    ),
    createSection("Versions", renderVersions(versions)),
  );
});

const hasSeveralSections = (bank) => Object.keys(bank.sections).length > 1;

function renderItemBrowser(bank, items) {
  const search = createTextField("Find by id, topic or attribute", null, { type: "search" });
  const status = createSelectField("Status", [["", "Any"], ...STATUS_OPTIONS]);
  const [filters, list] = [createFieldGrid(search, status), createElement("div", {})];
  const countStatus = createElement("p", { className: "muted", role: "status" });
  const toRow = (item) => [
    createItemLink(bank.id, item.item_id),
    hasSeveralSections(bank) && item.section,
    joinParts([formatCode(item.status), item.pending_confirmations > 0 && "drifted"]),
    formatKey(item),
    formatNumber(item.proficiency?.b, 2),
    formatNumber(item.proficiency?.a, 2),
    formatNumber(item.sitting_count),
    formatNumber(item.exposure),
    joinParts(item.topics),
  ];
  const headings = [
    "Item",
    "Section",
    "Status",
    "Key",
    "Difficulty",
    "Discrimination",
    "Sittings",
    "Exposure",
    "Topics",
  ];
  filters.oninput = () => {
    const term = search.read()?.toLowerCase() ?? "";
    const isMatch = (item) =>
      [null, item.status].includes(status.read()) &&
      [item.item_id, ...item.topics, ...Object.values(item.attributes)].some((text) =>
        text.toLowerCase().includes(term),
      );
    const matches = items.filter(isMatch);
    setContent(
      countStatus,
      `${formatNumber(matches.length)} of ${formatCount(items.length, "item")}`,
    );
    setContent(list, matches.length > 0 && createPagedTable("Items", headings, matches, toRow));
  };
  filters.oninput();
  filters.classList.add("screen-only");
  return [filters, countStatus, list];
}

function renderStandards(bank, standards) {
  const toRow = (standard) => [
    standard.name,
    hasSeveralSections(bank) && standard.section,
    formatCode(standard.method),
    formatNumber(standard.proficiency, 2),
    formatNumber(standard.scale_score),
    formatDate(standard.created_at),
  ];
  const headings = ["Standard", "Section", "Method", "Proficiency", "Scale score", "Set"];
  return createPagedTable("Standards", headings, standards, toRow);
}

function createStandardPanel(path, bank) {
  const name = createTextField("Name of the standard", null, { required: true, maxLength: 200 });
  const hint = "On the scale of the items' difficulties.";
  const proficiency = createNumberField("Proficiency at the cut", null, { required: true, hint });
  const section = createSelectField("Section of the standard", Object.keys(bank.sections));
  const headers = createIdempotencyHeaders();
  const action = async () => {
    const request = {
      name: name.read(),
      method: "direct",
      proficiency: proficiency.read(),
      section: section.read(),
    };
    await post(`${path}/standards`, request, {}, headers);
    openPage({ bank: bank.id });
  };
  const fields = createFieldGrid(name, proficiency, hasSeveralSections(bank) && section);
  return createPanel("Set a standard", createForm({ button: "Save the standard", fields, action }));
}

function renderAssemblies(assemblies) {
  const toRow = ({ id, created_at, status }) => [
    createLink(buildPageUrl({ assembly: id }), formatDate(created_at)),
    status === "succeeded" ? "Finished" : formatCode(status),
  ];
  return createPagedTable("Assemblies", ["Requested", "Status"], assemblies, toRow);
}

function renderVersions(versions) {
  const toRow = (version) => [
    formatNumber(version.version),
    formatDate(version.created_at),
    formatCode(version.kind),
    formatNumber(version.added_count),
    formatNumber(version.changed_count),
    joinParts(version.drifted_items),
  ];
  const headings = ["Version", "Date", "Change", "New items", "Changed items", "Drifted"];
  return createPagedTable("Versions", headings, versions.toReversed(), toRow);
}
