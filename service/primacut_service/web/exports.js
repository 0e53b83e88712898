// The export form. A pending download continues while another job, or none, is open.

import { requestOutput } from "./api.js";
import { $, createElement, setAriaDisabled, setText } from "./dom.js";

const CLASS_NAME_HINT = "For several objects, give one class name for each label, separated by commas.";
const FORMAT_GROUPS = {
  Masks: {
    masks: { title: "Masks (PNG in a zip)" },
    matte: { title: "Matte (MP4)" },
    "source-frames": { title: "Source frames (PNG in a zip)", hint: "Numbered as the masks are, for inpainting and labeling." },
  },
  Editing: {
    prores: { title: "Cut-out (ProRes 4444)" },
    rgba: { title: "Cut-out (RGBA PNG in a zip)" },
    webm: { title: "Cut-out (WebM)", hint: "Safari ignores WebM’s alpha channel." },
    composite: { title: "New background (MP4)" },
    overlay: { title: "Overlay (MP4)" },
  },
  Annotation: {
    "cvat-video": { title: "CVAT for video (tracks)", hasClassName: true },
    cvat: { title: "CVAT segmentation masks", hasClassName: true },
    coco: { title: "COCO", hasClassName: true },
    ytvis: { title: "YouTube-VIS", hasClassName: true },
    davis: { title: "DAVIS" },
  },
};
const FORMATS = Object.assign({}, ...Object.values(FORMAT_GROUPS));

const form = $("#export");
const fields = form.elements;
// For each job: { controller, statusText } while a download is pending, or { errorText } if it failed.
const downloadsByJobId = new Map();
let job = null;
let hasSeveralLabels = false;

/** `formatNames` are the server's formats. One that FORMAT_GROUPS lacks is listed by its name. */
export function setFormatChoices(formatNames) {
  for (const [label, formats] of Object.entries(FORMAT_GROUPS)) {
    const names = Object.keys(formats).filter((name) => formatNames.includes(name));
    fields.format.append(createElement("optgroup", { label }, ...names.map((name) => new Option(formats[name].title, name))));
  }
  fields.format.append(...formatNames.filter((name) => !FORMATS[name] && name !== "preview").map((name) => new Option(name)));
}

export function openExportForm(openedJob) {
  job = openedJob;
  hasSeveralLabels = job.summary?.object_count > 1;
  fields.class_name.value = [job.options.class_name ?? []].flat().join(", ");
  renderForm();
}

export function resetExportForm() {
  job = null;
  downloadsByJobId.clear();
  form.reset();
}

function renderForm() {
  if (!job) return;
  const { hint = "", hasClassName = false } = FORMATS[fields.format.value] ?? {};
  const isComposite = fields.format.value === "composite";
  $("#background-fields").hidden = !isComposite;
  setFieldActive(fields.background, isComposite && fields.background_type.value === "color");
  setFieldActive(fields.background_file, isComposite && fields.background_type.value === "file");
  setFieldActive(fields.class_name, hasClassName);
  setText($("#format-hint"), hasClassName && hasSeveralLabels ? CLASS_NAME_HINT : hint);

  const { controller, statusText = "", errorText = "" } = downloadsByJobId.get(job.id) ?? {};
  const losesFocus = (controller ? $("#export-fields") : $("#cancel-download")).contains(document.activeElement);
  if (losesFocus) $("#download").focus();
  $("#export-fields").disabled = !!controller;
  $("#cancel-download").hidden = !controller;
  setAriaDisabled($("#download"), !!controller);
  setText($("#export-status"), statusText);
  setText($("#export-error"), errorText);
}

// A disabled input is not validated.
function setFieldActive(input, isActive) {
  input.disabled = input.closest("label").hidden = !isActive;
}

function buildRequestBody() {
  const body = new FormData();
  if (!fields.class_name.disabled) body.append("class_name", fields.class_name.value.trim() || "object");
  else if (!fields.background.disabled) body.append("background", fields.background.value);
  else if (!fields.background_file.disabled) body.append("background_file", fields.background_file.files[0]);
  else if (fields.format.value === "composite") body.append("background", "blur");
  else return undefined;
  return body;
}

async function downloadOutput(jobId) {
  const download = { controller: new AbortController() };
  downloadsByJobId.set(jobId, download);
  const onStatus = (statusText) => {
    download.statusText = statusText;
    renderForm();
  };
  try {
    const body = buildRequestBody();
    // fetch would report an unreadable file as a network failure, which is retried.
    await body?.get("background_file")?.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error("The browser cannot read the background file. Choose it again.");
    });
    const options = { body, signal: download.controller.signal, onStatus, statusText: "Making the file…" };
    const href = await requestOutput(jobId, fields.format.value, options);
    createElement("a", { href, download: "" }).click();
  } catch (error) {
    if (error.name !== "AbortError") download.errorText = error.message;
  }
  download.controller = download.statusText = undefined;
  renderForm();
}

form.onchange = renderForm;
form.onsubmit = (event) => {
  event.preventDefault();
  if (!downloadsByJobId.get(job.id)?.controller) downloadOutput(job.id);
};
// An existing file is ready before the second click of a double click.
$("#download").onclick = (event) => {
  if (event.detail > 1) event.preventDefault();
};
$("#cancel-download").onclick = (event) => {
  if (event.detail > 1) return;
  downloadsByJobId.get(job.id).controller.abort();
  downloadsByJobId.delete(job.id);
  renderForm();
};
addEventListener("beforeunload", (event) => {
  if ([...downloadsByJobId.values()].some((download) => download.controller)) event.preventDefault();
});
