// The view of one succeeded job: its warnings, player, prompt editor and export form.

import { requestOutput, sendWithRetries } from "./api.js";
import { $, createElement, setText } from "./dom.js";
import { openExportForm, resetExportForm } from "./exports.js";
import { getPresentedFrameIndex, loadPlayer, seekToFrame, unloadPlayer } from "./player.js";
import { closeEditor, hasUnsavedEdits, openEditor } from "./prompt-editor.js";
import { formatCount, formatJobName, formatOptions, formatSentence } from "./text.js";

const MAX_EXPANDED_WARNING_COUNT = 2;

let openJob = null;
let loadController;

export function getOpenJobId() {
  return openJob?.id;
}

/** Opens `job` at the source's frame `frameIndex`, by default its first. */
export function openViewer(job, frameIndex) {
  if (job.id !== openJob?.id) {
    if (!confirmDiscard()) return;
    unloadViewer();
    openJob = job;
    $("#viewer").hidden = false;
    setText($("#viewer-name"), formatJobName(job));
    renderSummary(job);
    renderWarnings(job.warnings ?? []);
    openExportForm(job);
    loadPreview(job, frameIndex);
  }
  $("#viewer-name").focus({ preventScroll: true });
  $("#viewer").scrollIntoView({ block: "start" });
}

export function closeViewer({ restoreFocus = $("#viewer").contains(document.activeElement) } = {}) {
  const viewButton = $(`[data-job-id="${openJob?.id}"] [data-action=view]`);
  unloadViewer();
  $("#viewer").hidden = true;
  if (restoreFocus) (viewButton ?? $("#jobs-title")).focus();
}

/** Closes the viewer, and drops what it holds of the owner's data. */
export function resetViewer() {
  closeViewer();
  resetExportForm();
  renderWarnings([]);
  for (const element of [$("#viewer-name"), $("#viewer-summary")]) setText(element, "");
}

function unloadViewer() {
  loadController?.abort();
  openJob = null;
  closeEditor();
  unloadPlayer();
}

function confirmDiscard() {
  return !hasUnsavedEdits() || confirm("Discard the prompts that you have not run?");
}

async function loadPreview(job, frameIndex) {
  loadController?.abort();
  const { signal } = (loadController = new AbortController());
  const onStatus = (text) => signal.aborted || setText($("#viewer-status"), text);
  showPreviewError("");
  try {
    const [manifest, url] = await Promise.all([
      sendWithRetries("GET", `jobs/${job.id}/manifest`, { signal, onRetry: onStatus }),
      requestOutput(job.id, "preview", { signal, onStatus, statusText: "Preparing the preview…" }),
    ]);
    onStatus("Loading the preview…");
    const onError = (message) => {
      onStatus("");
      showPreviewError(message);
    };
    const onReady = () => {
      onStatus("");
      openEditor(job, manifest, (childJob) => openViewer(childJob, getPresentedFrameIndex()));
      // The viewer has grown, and the page may not have been able to scroll this far.
      if (document.activeElement === $("#viewer-name")) $("#viewer").scrollIntoView({ block: "start" });
    };
    loadPlayer(url, manifest, { frameIndex, onReady, onError });
  } catch (error) {
    if (signal.aborted) return;
    onStatus("");
    showPreviewError(error.message);
    loadController.abort();
  }
}

function showPreviewError(message) {
  setText($("#viewer-error"), message);
  $("#reload-preview").hidden = !message;
}

function renderSummary({ options, progress, summary }) {
  const parts = [
    formatCount(progress.frames_total, "frame"),
    summary?.empty_frame_count && `${summary.empty_frame_count} empty`,
    summary?.low_confidence_frame_count && `${summary.low_confidence_frame_count} with low confidence`,
    formatOptions(options),
  ];
  setText($("#viewer-summary"), parts.filter(Boolean).join(" · "));
}

function renderWarnings(warnings) {
  $("#warnings").hidden = !warnings.length;
  $("#warnings").open = warnings.length <= MAX_EXPANDED_WARNING_COUNT;
  setText($("#warnings summary"), formatCount(warnings.length, "warning"));
  const items = warnings.map(({ detail, first_frame, last_frame }) => {
    const range = first_frame === last_frame ? `Frame ${first_frame}` : `Frames ${first_frame}–${last_frame}`;
    const button = createElement("button", { className: "link", onclick: () => seekToFrame(first_frame) }, range);
    return createElement("li", {}, button, ` ${formatSentence(detail)}`);
  });
  $("#warnings ul").replaceChildren(...items);
}

$("#close").onclick = () => {
  if (confirmDiscard()) closeViewer({ restoreFocus: true });
};
$("#reload-preview").onclick = () => {
  $("#viewer-name").focus();
  loadPreview(openJob, getPresentedFrameIndex());
};
