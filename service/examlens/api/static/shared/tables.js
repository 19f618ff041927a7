// Tables that scroll, with pagination for long ones.

import { createButton, createElement, createParagraph, setContent } from "./dom.js";
import { formatNumber } from "./format.js";

const PAGE_SIZE = 200;
const VISIBLE_ROW_COUNT = 10; // within the `max-height` of `.scroll`
const MAX_UNWRAPPED_LENGTH = 24;

/** A column that is empty in every row is omitted. */
export function createTable(title, headings, rows) {
  const isUsed = headings.map((_, index) => rows.some((row) => row[index]));
  const createCell = (tag, content) => {
    const isLong = (content?.textContent ?? `${content}`).length > MAX_UNWRAPPED_LENGTH;
    return createElement(
      tag,
      {},
      isLong ? createElement("span", { className: "long" }, content) : content,
    );
  };
  const createRow = (tag, cells) =>
    createElement(
      "tr",
      {},
      cells.map((cell, index) => isUsed[index] && createCell(tag, cell)),
    );
  const head = createElement("thead", {}, createRow("th", headings));
  const body = createElement(
    "tbody",
    {},
    rows.map((row) => createRow("td", row)),
  );
  const region = { className: "scroll", tabIndex: 0, role: "region", ariaLabel: title };
  return createElement("div", region, createElement("table", {}, head, body));
}

/** `toRow` converts one of `entries` to its cells, and is called only for the current page. */
export function createPagedTable(title, headings, entries, toRow = (row) => row) {
  if (!entries.length) return createParagraph("muted", "There are none.");
  const container = createElement("div", {});
  const showRows = (start) => {
    const end = Math.min(start + PAGE_SIZE, entries.length);
    const table = createTable(title, headings, entries.slice(start, end).map(toRow));
    const [first, last, total] = [start + 1, end, entries.length].map((n) => formatNumber(n));
    const pagination = createParagraph(
      "links",
      createElement("span", { className: "muted" }, `Rows ${first} to ${last} of ${total}`),
      start > 0 && createButton("Previous rows", () => showRows(start - PAGE_SIZE).focus()),
      end < entries.length && createButton("Next rows", () => showRows(end).focus()),
    );
    // Without a scrollbar, nothing else shows that the table has more rows than fit.
    const scrollNote = createParagraph("muted screen-only", `${total} rows. The table scrolls.`);
    const footer =
      entries.length > PAGE_SIZE ? pagination : entries.length > VISIBLE_ROW_COUNT && scrollNote;
    setContent(container, table, footer);
    return table;
  };
  showRows(0);
  return container;
}
