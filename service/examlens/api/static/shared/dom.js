// Builds DOM nodes. A string always becomes a text node, and never markup.

export const getElement = (id) => document.getElementById(id);

/** Flattens arrays, and drops the falsy results of `condition && child`, including 0. */
const normalizeChildren = (children) => children.flat(Infinity).filter(Boolean);

export function setContent(parent, ...children) {
  parent.replaceChildren();
  for (const child of normalizeChildren(children)) parent.append(child);
  return parent;
}

export const createElement = (tag, properties, ...children) =>
  setContent(Object.assign(document.createElement(tag), properties), children);

export const createLink = (href, text) => createElement("a", { href }, text);
export const createParagraph = (className, ...children) =>
  createElement("p", { className }, children);
export const createButton = (text, onclick) =>
  createElement("button", { type: "button", onclick }, text);
export const createVerdictBadge = (verdict) =>
  createElement("span", { className: `verdict ${verdict}` }, verdict);
export const createDetails = (title, ...children) =>
  createElement("details", {}, createElement("summary", {}, title), children);
export const createSection = (title, ...children) =>
  createElement("section", {}, createElement("h2", {}, title), children);

/** A collapsed card with a form, which is hidden in print. */
export const createPanel = (title, ...children) =>
  Object.assign(createDetails(title, children), { className: "card panel" });

/** Each of `rows` is the content of one list item. */
export const createList = (rows) =>
  createElement(
    "ul",
    { className: "rows" },
    rows.map((row) => createElement("li", {}, row)),
  );

/** `entries` are pairs of a term and its value. A term with a falsy value is omitted. */
export function createFactList(entries) {
  const createEntry = ([term, value]) => [
    createElement("dt", {}, term),
    createElement("dd", {}, value),
  ];
  return createElement("dl", {}, entries.filter(([, value]) => value).map(createEntry));
}

/** Sets the content of `parent` and focuses it, so that a screen reader announces it. */
export function showAndFocus(parent, ...children) {
  setContent(parent, children).tabIndex = -1;
  parent.focus();
}

/** Sets the title and the content of a page whose template is `home.html`. */
export function showPage({ title, parentLink, subtitle }, ...children) {
  document.title = `${title} · examlens`;
  setContent(
    getElement("content"),
    parentLink && createParagraph("screen-only", parentLink),
    createElement("h1", {}, title),
    subtitle && createParagraph("muted", subtitle),
    children,
  ).hidden = false;
}

export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// A browser does not print the content of a closed <details>.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not(.panel, [open])");
  const setOpen = (open) => closed.forEach((details) => (details.open = open));
  setOpen(true);
  addEventListener("afterprint", () => setOpen(false), { once: true });
});
