// Submits jobs.

import { buildJobPath, getJson, openPage, post } from "../shared/api.js";
import { createForm } from "../shared/forms.js";

export async function submitJob(request) {
  const job = await post("v1/jobs", request);
  openPage({ job: job.id });
}

/** Submits `job` again on the dataset's latest revision, with `overrides` of its settings. */
export const resubmitJob = (job, overrides) =>
  submitJob({ ...job.settings, dataset_id: job.dataset_id, name: job.name, ...overrides });

export const createRerunForm = (job, isPrimary = true) =>
  createForm({
    button: "Run again with the same settings",
    isPrimary,
    action: () => resubmitJob(job),
  });

/** Keeps the job's item parameters and norms, so that only corrected sheets get other scores. */
export function createFrozenRerunForm(job) {
  const action = async () => {
    const { composites } = await getJson(buildJobPath(job.id, "summary"));
    const overrides = { anchors: null, weights: null, groups: null, composites };
    await resubmitJob(job, { ...overrides, calibration_id: job.calibration_id });
  };
  return createForm({ button: "Score again with the same item parameters", action });
}
