// The part of a job's page that publishes the job, or links to its exam's publication.

import { buildPageUrl, createIdempotencyHeaders, getJson, openPage, post } from "../shared/api.js";
import { createLink, createPanel, createParagraph } from "../shared/dom.js";
import { createFieldGrid, createReasonField, createTextField } from "../shared/fields.js";
import { createForm } from "../shared/forms.js";

/** A dataset has at most one publication that is not withdrawn, which is its newest. */
export async function findActivePublication(datasetId) {
  const page = await getJson("v1/publications", { dataset_id: datasetId, limit: 1 });
  return page.data.find(({ status }) => status !== "withdrawn");
}

export async function renderPublicationStatus(job) {
  const publication = await findActivePublication(job.dataset_id);
  if (!publication) return createPublishPanel(job);
  const link = createLink(
    buildPageUrl({ publication: publication.id }),
    "See the official results",
  );
  if (publication.job_id === job.id) {
    return createParagraph("good", "The official results are based on this job. ", link);
  }
  const amendmentUrl = buildPageUrl({ publication: publication.id, job: job.id });
  return [
    createParagraph("", "The official results are based on another job."),
    createParagraph("links", link, createLink(amendmentUrl, "Amend them with this job")),
  ];
}

function createPublishPanel(job) {
  const reason = createReasonField("Decision to publish, for the record");
  const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const publishAt = createTextField("Hold back until (optional)", null, {
    type: "datetime-local",
    hint: `In the time zone ${timeZone}. Without a time, the results are released at once.`,
  });
  const headers = createIdempotencyHeaders();
  const action = async () => {
    const time = publishAt.read() && new Date(publishAt.read()).toISOString();
    const request = { job_id: job.id, reason: reason.read(), publish_at: time };
    const publication = await post("v1/publications", request, {}, headers);
    openPage({ publication: publication.id });
  };
  return createPanel(
    "Publish these results",
    createParagraph(
      "",
      "They become the exam's official results. Any later change is an amendment.",
    ),
    createForm({ button: "Publish", fields: [reason, createFieldGrid(publishAt)], action }),
  );
}
