// The upload form: a dry run, and then the same request without `dry_run`.

import { createSettingsFields } from "../jobs/settings-form.js";
import { submitJob } from "../jobs/submission.js";
import { buildPageUrl, buildPath, createIdempotencyHeaders } from "../shared/api.js";
import { deleteResource, getJson, post } from "../shared/api.js";
import { createElement, createLink, getElement, setContent } from "../shared/dom.js";
import { omitNulls } from "../shared/fields.js";
import { parseJsonObject, parseNumber } from "../shared/format.js";
import { createForm, handlePreview } from "../shared/forms.js";
import { renderUploadErrors } from "./upload-errors.js";
import { renderUploadSummary } from "./upload-summary.js";

const POINT_LABELS = { correct: "a correct answer", wrong: "a wrong answer", blank: "a blank" };
const ROW_OPTIONS = ["skip_rows", "keep_rows", "key_row"];
const form = getElement("upload-form");
const optionsField = getElement("options");
const fileOptionNames = new Set(); // the options that apply only to the files last checked

export function initUpload() {
  handlePreview(form, getElement("upload-outcome"), renderDryRun);
  // A browser fires `cancel` when a file of the same name is chosen again, even if it has changed.
  for (const eventType of ["change", "cancel"]) {
    form.addEventListener(eventType, ({ target }) => target.type === "file" && resetOptions());
  }
}

/** Removes the options that describe the checked files: `skip_rows` could drop a real candidate. */
function resetOptions() {
  if (fileOptionNames.size) {
    let entries = [];
    try {
      entries = Object.entries(readFurtherOptions()).filter(([name]) => !fileOptionNames.has(name));
    } catch {
      // Invalid JSON may contain such an option too, so it is discarded.
    }
    optionsField.value = entries.length ? JSON.stringify(Object.fromEntries(entries)) : "";
    fileOptionNames.clear();
  }
  form.dispatchEvent(new Event("input"));
}

const readFurtherOptions = () => parseJsonObject(optionsField.value, "further options");

function getMainFileInput() {
  const { responses, ratings } = form.elements;
  return responses.files.length || !ratings.files.length ? responses : ratings;
}

async function renderDryRun() {
  if (!getMainFileInput().files.length)
    throw new Error("Choose the responses, the ratings, or both.");
  const [body, options] = [new FormData(form), readOptions()];
  body.set("options", JSON.stringify(options));
  setContent(getElement("upload-status"), "Nothing is stored yet.");
  for (const name of ROW_OPTIONS) fileOptionNames.add(name);
  let dataset;
  try {
    dataset = await post("v1/datasets", body, { dry_run: true });
  } catch (error) {
    if (!error.faults?.length) throw error;
    const schemas = await getJson("page-assets/options.json");
    return renderUploadErrors(error.faults, options, schemas, applyPatch);
  }
  return [renderUploadSummary(dataset), createStoreForm(body, await createSettingsFields(dataset))];
}

function readOptions() {
  const furtherOptions = readFurtherOptions();
  if ("points" in furtherOptions || "name" in furtherOptions) {
    throw new Error("Give the name and the points in their own fields, and not among the options.");
  }
  const points = Object.entries(POINT_LABELS).map(([outcome, label]) => [
    outcome,
    parseNumber(getElement(`points-${outcome}`).value, `Points for ${label}`),
  ]);
  return {
    ...furtherOptions,
    ...omitNulls({
      layout: getElement("layout").value || null,
      annulled_items: getElement("annulled-items").value || null,
    }),
    name: getElement("exam-name").value.trim() || getMainFileInput().files[0].name.slice(0, 200),
    points: Object.fromEntries(points),
  };
}

function applyPatch({ points = {}, ...patch }) {
  for (const [outcome, value] of Object.entries(points))
    getElement(`points-${outcome}`).value = value;
  for (const name of Object.keys(patch)) fileOptionNames.add(name);
  if ("layout" in patch) getElement("layout").value = "";
  optionsField.value = JSON.stringify({ ...readFurtherOptions(), ...patch });
  getElement("further-options").open = true;
  form.requestSubmit();
}

/** A job needs a stored dataset, so the dataset is deleted again if its settings are rejected. */
function createStoreForm(body, settingsFields) {
  const status = getElement("upload-status");
  let [dataset, headers] = [null, createIdempotencyHeaders()];
  const action = async () => {
    const settings = settingsFields.read();
    setContent(status); // unknown until the response arrives
    dataset ??= await post("v1/datasets", body, {}, headers);
    setContent(status, createLink(buildPageUrl({ exam: dataset.id }), "The exam is stored."));
    try {
      await submitJob({ ...settings, dataset_id: dataset.id });
    } catch (error) {
      if (error.isClientError) {
        await deleteResource(buildPath("datasets", dataset.id), {
          reason: "Its first job was rejected.",
        });
        [dataset, headers] = [null, createIdempotencyHeaders()];
        setContent(status, "Nothing is stored yet.");
      }
      throw error;
    }
  };
  const fields = [createElement("h2", {}, "How to analyse it"), settingsFields];
  return createForm({ button: "Store and analyse", fields, action });
}
