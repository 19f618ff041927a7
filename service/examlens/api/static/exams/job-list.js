// The jobs of one exam, newest first.

import { buildJobPath, buildPageUrl, buildUrl, getJson } from "../shared/api.js";
import { createElement, createLink, createParagraph } from "../shared/dom.js";
import { formatCode, formatJobName } from "../shared/format.js";
import { createForm } from "../shared/forms.js";

export async function renderJobList(dataset, pageSize) {
  const list = createElement("ul", { className: "rows" });
  const appendPage = async (cursor) => {
    const page = await getJson("v1/jobs", { dataset_id: dataset.id, limit: pageSize, cursor });
    const rows = page.data.map(renderJobRow);
    list.append(...rows);
    if (page.next_cursor) {
      const action = async () => {
        const [firstRow] = await appendPage(page.next_cursor);
        buttonRow.remove();
        firstRow?.querySelector("a").focus();
      };
      const buttonRow = createElement(
        "li",
        {},
        createForm({ button: "Older jobs", isPrimary: false, action }),
      );
      list.append(buttonRow);
    }
    return rows;
  };
  const rows = await appendPage(null);
  return rows.length ? list : createParagraph("", "It has not been analysed yet.");
}

function renderJobRow(job) {
  const path = buildJobPath(job.id);
  const title = createLink(buildPageUrl({ job: job.id }), formatJobName(job));
  const revision = `revision ${job.revision}${job.newer_revision ? ", since revised" : ""}`;
  const note = createElement(
    "span",
    { className: "muted" },
    ` · ${formatCode(job.status)} · ${revision}`,
  );
  const resultLinks = [
    createLink(`${path}/report`, "Report"),
    createLink(buildUrl(`${path}/examinees.csv`, { all_attributes: true }), "Scores"),
    createLink(`${path}/items.csv`, "Items"),
  ];
  return createElement(
    "li",
    { className: "links" },
    createElement("span", {}, title, note),
    job.status === "succeeded" &&
      createElement("span", { className: "links screen-only" }, resultLinks),
  );
}
