// The item banks, newest first.

import { startPage } from "../shared/access.js";
import { buildPageUrl, listAll } from "../shared/api.js";
import { createLink, showPage } from "../shared/dom.js";
import { formatDate, formatNumber } from "../shared/format.js";
import { createPagedTable } from "../shared/tables.js";

startPage(async () => {
  const toRow = (bank) => [
    createLink(buildPageUrl({ bank: bank.id }), bank.name),
    formatNumber(bank.item_count),
    formatNumber(bank.sitting_count),
    formatDate(bank.created_at),
  ];
  const subtitle = "A bank keeps items on one scale across sittings. Start one from a job's page.";
  const headings = ["Bank", "Items", "Sittings", "Started"];
  showPage(
    { title: "Item banks", subtitle },
    createPagedTable("Item banks", headings, await listAll("v1/banks"), toRow),
  );
});
