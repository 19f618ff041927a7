// What the pages of a bank share about its items.

import { buildPageUrl } from "../shared/api.js";
import { createLink } from "../shared/dom.js";
import { formatCode } from "../shared/format.js";

export const STATUS_OPTIONS = ["active", "pretest", "retired", "compromised"].map((status) => [
  status,
  formatCode(status),
]);

export const createItemLink = (bankId, itemId) =>
  createLink(buildPageUrl({ bank: bankId, item: itemId }), itemId);

export const listAttributeNames = (items) => [
  ...new Set(items.flatMap((item) => Object.keys(item.attributes))),
];
