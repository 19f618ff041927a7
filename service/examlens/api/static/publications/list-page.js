// The publications, newest first.

import { startPage } from "../shared/access.js";
import { buildPageUrl, listAll } from "../shared/api.js";
import { createLink, showPage } from "../shared/dom.js";
import { formatExamName } from "../shared/format.js";
import { createPagedTable } from "../shared/tables.js";
import { formatStatus } from "./status.js";

startPage(async () => {
  const toRow = (publication) => [
    createLink(buildPageUrl({ publication: publication.id }), formatExamName(publication)),
    formatStatus(publication),
  ];
  showPage(
    { title: "Official results", subtitle: "Results are published from a job's page." },
    createPagedTable(
      "Official results",
      ["Exam", "Status"],
      await listAll("v1/publications"),
      toRow,
    ),
  );
});
