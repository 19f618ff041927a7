// Formats and parses numbers, dates and labels.

export function formatNumber(value, decimals = 4) {
  if (value === null || value === undefined) return "";
  const format = { maximumFractionDigits: decimals, signDisplay: "negative" };
  return value.toLocaleString("en", format).replace("-", "−");
}

export const formatPercent = (proportion) =>
  (proportion ?? null) === null ? "" : `${formatNumber(100 * proportion, 0)}%`;
export const formatCount = (count, noun) =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const joinParts = (parts, separator = ", ") => parts.filter(Boolean).join(separator);
export const formatCode = (code) => code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");
export const formatDate = (time) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

export const formatExamName = (dataset) => dataset.name ?? "Unnamed exam";
export const formatExamSize = (dataset) =>
  `${formatCount(dataset.examinee_count, "candidate")} · ${formatCount(dataset.item_count, "item")}`;
export const formatJobName = (job) => joinParts([job.name ?? "Job", formatDate(job.created_at)]);
export const formatPassed = (passed) => (passed === null ? "" : passed ? "Pass" : "Fail");
export const formatDecision = ({ grade, passed }) => joinParts([grade, formatPassed(passed)]);

/** Returns the item's key, or each booklet's if they differ. */
export function formatKey(item) {
  const keys = Object.entries(item.booklet_keys).map(([booklet, key]) => `${booklet}: ${key}`);
  return joinParts(keys) || item.key;
}

/**
 * Parses a decimal with a point or a comma, or a fraction. Returns null for empty `text`.
 *
 * An <input type="number"> is no substitute: Chromium drops the comma, so -0,25 becomes -25.
 */
export function parseNumber(text, label) {
  const normalized = text
    .normalize("NFKC")
    .trim()
    .replace(/^[−–—]/, "-")
    .replace("⁄", "/");
  if (!normalized) return null;
  if (/^[+-]?[1-9]\d{0,2},\d{3}$/.test(normalized)) {
    const [integer, decimal] = ["", "."].map((separator) => normalized.replace(",", separator));
    throw new Error(`${label}: “${text}” can be read in two ways. Write ${integer} or ${decimal}.`);
  }
  const fraction = /^([+-]?\d+)\/(\d+)$/.exec(normalized);
  const isDecimal = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(normalized);
  const value = fraction ? fraction[1] / fraction[2] : Number(normalized.replace(",", "."));
  if ((fraction || isDecimal) && Number.isFinite(value)) return value;
  throw new Error(`${label}: “${text}” is not a number. Write it like 12, -0.25 or 1/3.`);
}

export function parseJsonObject(text, description) {
  let value;
  try {
    value = JSON.parse(text.trim() || "{}");
  } catch (error) {
    throw new Error(`The ${description} are not valid JSON: ${error.message}`);
  }
  if (typeof value !== "object" || value === null || Array.isArray(value)) {
    throw new Error(`Write the ${description} between { and }.`);
  }
  return value;
}
