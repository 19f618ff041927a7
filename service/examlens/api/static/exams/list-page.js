// The home page: the upload form, and the stored exams with their jobs.

import { startPage } from "../shared/access.js";
import { buildPageUrl, getJson, getPageParameter, getRole } from "../shared/api.js";
import {
  createElement,
  createLink,
  createParagraph,
  getElement,
  setContent,
} from "../shared/dom.js";
import { formatDate, formatExamName, formatExamSize } from "../shared/format.js";
import { renderJobList } from "./job-list.js";
import { initUpload } from "./upload.js";

const EXAMS_PER_PAGE = 10;
const JOBS_PER_PAGE = 5;

startPage(async () => {
  if (getRole() === "results") return location.replace(buildPageUrl({ publications: "all" }));
  const cursor = getPageParameter("cursor");
  const page = await getJson("v1/datasets", { limit: EXAMS_PER_PAGE, cursor });
  const cards = await Promise.all(page.data.map(renderExamCard));
  setContent(
    getElement("exams"),
    cards.length ? cards : createParagraph("muted", "There are none yet."),
    createParagraph(
      "links",
      cursor && createLink("./", "Newest exams"),
      page.next_cursor && createLink(buildPageUrl({ cursor: page.next_cursor }), "Older exams"),
    ),
  );
  initUpload();
  getElement("upload").open = !cards.length;
  getElement("content").hidden = false;
});

async function renderExamCard(dataset) {
  const url = buildPageUrl({ exam: dataset.id });
  return createElement(
    "article",
    { className: "card" },
    createElement("h3", {}, createLink(url, formatExamName(dataset))),
    createParagraph(
      "muted",
      `${formatExamSize(dataset)} · uploaded ${formatDate(dataset.created_at)}`,
    ),
    await renderJobList(dataset, JOBS_PER_PAGE),
    createParagraph("screen-only", createLink(`${url}#new-job`, "New job")),
  );
}
