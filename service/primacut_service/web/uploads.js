// Uploads dropped or chosen files, one at a time.

import { ApiError, createIdempotencyKey, getOwnerHeaders, sendWithRetries } from "./api.js";
import { $, emitEvent, setText } from "./dom.js";
import { refreshJobs } from "./job-list.js";
import { createRow, removeRow, setRowStatus, setRowTitle } from "./rows.js";
import { formatOptions } from "./text.js";

const DIRECTORY_MESSAGE =
  "This is a directory. Drop the videos that it contains, or run an image sequence with `primacut segment`.";
const UNREADABLE_MESSAGE = "The browser cannot read this file. It may have been moved, changed or deleted.";

const form = $("#upload");
// Every upload that has a row, in order.
const uploads = new Set();

class Upload {
  /** One of "waiting", "sending", "cancelling" and "failed". */
  state = "waiting";
  // fetch cannot report an upload's progress.
  #request = new XMLHttpRequest();
  #idempotencyKey = createIdempotencyKey();
  #options = getOptions();
  #hasStarted = false;
  #file;
  #row;

  constructor(file) {
    this.#file = file;
    this.#row = createRow({ cancel: () => this.#cancel(), dismiss: () => this.remove(), retry: () => this.enqueue() });
    setRowTitle(this.#row, { name: file.name, options: formatOptions(this.#options) });
    $("#uploads").append(this.#row);
    uploads.add(this);
  }

  enqueue() {
    this.#setState("waiting", { text: "Waiting to upload", actions: ["cancel"] });
    startNextUpload();
  }

  fail(text, canRetry = false) {
    this.#setState("failed", { text, isFailed: true, actions: canRetry ? ["retry", "dismiss"] : ["dismiss"] });
    startNextUpload();
  }

  remove() {
    uploads.delete(this);
    this.#request.abort();
    removeRow(this.#row);
  }

  send() {
    const request = this.#request;
    const body = new FormData();
    for (const field of Object.entries({ ...this.#options, formats: "preview", file: this.#file })) body.append(...field);
    const showProgress = (fraction) => this.#setState("sending", { text: "Uploading", fraction, actions: ["cancel"] });
    request.open("POST", "jobs");
    request.responseType = "json";
    for (const header of Object.entries({ ...getOwnerHeaders(), "Idempotency-Key": this.#idempotencyKey })) {
      request.setRequestHeader(...header);
    }
    request.upload.onprogress = ({ loaded, total }) => this.#isSending() && showProgress(loaded / total);
    request.onload = request.onerror = () => this.#handleResponse();
    this.#hasStarted = true;
    showProgress(null);
    request.send(body);
  }

  async #handleResponse() {
    const { status, response } = this.#request;
    if (status === 401) return emitEvent("unauthorized");
    if (status === 202) {
      await refreshJobs();
      if (this.#isSending()) this.remove();
      return startNextUpload();
    }
    // The browser reports an unreadable file as a network failure.
    const isUnreadable = status === 0 && !(await isReadable(this.#file));
    if (!this.#isSending()) return;
    if (isUnreadable) return this.fail(UNREADABLE_MESSAGE);
    const error = new ApiError(status, response);
    this.fail(error.message, error.isRetryable || [408, 409, 500, 507].includes(status));
  }

  async #cancel() {
    const showStatus = (text) => this.#setState("cancelling", { text, actions: [] });
    showStatus("Cancelling…");
    this.#request.abort();
    startNextUpload();
    // The server may already have the whole file, and aborting the request would not stop its job.
    if (this.#hasStarted) {
      await sendWithRetries("DELETE", `uploads/${this.#idempotencyKey}`, { onRetry: showStatus }).catch((error) => {
        if (uploads.has(this)) this.fail("The upload may still become a job.");
        throw error;
      });
    }
    this.remove();
    await refreshJobs();
  }

  #isSending() {
    return uploads.has(this) && this.state === "sending";
  }

  #setState(state, rowStatus) {
    this.state = state;
    setRowStatus(this.#row, rowStatus);
  }
}

/** `schemas` has the JSON Schema of each form field. */
export function setUploadChoices(schemas) {
  for (const name of ["quality", "method"]) {
    // sam2 needs prompts, so only the prompt editor offers it.
    const values = schemas[name].enum.filter((value) => value !== "sam2");
    const isDefault = (value) => value === schemas[name].default;
    form.elements[name].append(...values.map((value) => new Option(value, value, isDefault(value), isDefault(value))));
  }
  renderOptions();
}

/** Aborts the upload in progress, and drops every file and option. */
export function clearUploads() {
  for (const upload of uploads) upload.remove();
  form.reset();
  renderOptions();
}

function startNextUpload() {
  const findUpload = (state) => [...uploads].find((upload) => upload.state === state);
  if (!findUpload("sending")) findUpload("waiting")?.send();
}

function getOptions() {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
}

function renderOptions() {
  setText($("#upload-options"), formatOptions(getOptions()));
}

function isReadable(file) {
  return file.slice(0, 1).arrayBuffer().then(() => true, () => false);
}

form.onsubmit = (event) => event.preventDefault();
form.oninput = renderOptions;
$("#files").onchange = ({ target: input }) => {
  if (!$("main").hidden) for (const file of input.files) new Upload(file).enqueue();
  input.value = "";
};
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    const isForOtherInput = event.target === $("[name=background_file]");
    document.body.classList.toggle("dragging", type === "dragover" && !isForOtherInput);
    if (isForOtherInput || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    if (type !== "drop" || $("main").hidden) return;
    for (const item of event.dataTransfer.items) {
      const file = item.getAsFile();
      if (file && item.webkitGetAsEntry()?.isDirectory) new Upload(file).fail(DIRECTORY_MESSAGE);
      else if (file) new Upload(file).enqueue();
    }
  });
}
addEventListener("beforeunload", (event) => {
  if ([...uploads].some((upload) => upload.state !== "failed")) event.preventDefault();
});
