// The part of a job's page that starts a bank from the job, or adds the job to its bank.

import { buildPath, createIdempotencyHeaders, listAll, openPage, post } from "../shared/api.js";
import { createPanel, createParagraph } from "../shared/dom.js";
import { createSelectField, createTextField } from "../shared/fields.js";
import { createForm } from "../shared/forms.js";

export async function createBankPanel(job, dataset) {
  if (!job.calibration_id) return null;
  const { anchors, calibration_id: frozenId } = job.settings;
  // A frozen job names only a calibration, which may be a version of any bank.
  const banks = anchors?.bank_id || frozenId ? await listAll("v1/banks") : [];
  const candidates = banks.filter(({ id }) => frozenId || id === anchors.bank_id);
  return [
    candidates.length > 0 && createUpdatePanel(job, candidates),
    createCreationPanel(job, dataset),
  ];
}

function createCreationPanel(job, dataset) {
  const name = createTextField("Name of the bank", dataset.name, {
    required: true,
    maxLength: 200,
  });
  const headers = createIdempotencyHeaders();
  const action = async () => {
    const bank = await post("v1/banks", { name: name.read(), job_id: job.id }, {}, headers);
    openPage({ bank: bank.id });
  };
  return createPanel(
    "Start an item bank",
    createParagraph(
      "",
      "The bank keeps these items and their scale, for equating and for assembling forms.",
    ),
    createForm({ button: "Create the bank", fields: name, action }),
  );
}

function createUpdatePanel(job, banks) {
  const bank = createSelectField(
    "Bank to add it to",
    banks.map(({ id, name }) => [id, name]),
  );
  const headers = createIdempotencyHeaders();
  const action = async () => {
    await post(buildPath("banks", bank.read(), "updates"), { job_id: job.id }, {}, headers);
    openPage({ bank: bank.read() });
  };
  return createPanel(
    "Add this sitting to its bank",
    createForm({ button: "Add to the bank", fields: bank, action }),
  );
}
