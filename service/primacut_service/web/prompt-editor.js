// The panel that collects prompts on the open job, previews them, and runs them as a child job.

import { createIdempotencyKey, isTerminal, sendWithRetries, waitBeforeRetry, waitForJob } from "./api.js";
import { $, createElement, emitEvent, reportErrors, setAriaDisabled, setText } from "./dom.js";
import { getPresentedFrameIndex, isPlaying, seekToFrame } from "./player.js";
import { MAX_LABEL, PromptHistory } from "./prompt-history.js";
import { drawMarkers, setInputListener } from "./prompt-input.js";
import { PromptPreviewer } from "./prompt-preview.js";
import { getTint, setMaskOverride } from "./renderer.js";
import { formatOptions, formatProgress, formatSentence } from "./text.js";

const PROMPT_METHODS = ["csnet", "sam2"];
const PREFETCH_DELAY_MS = 300;

const form = $("#editor");
const fields = form.elements;
const statusElement = $("#editor-status");
const errorElement = $("#editor-error");
// The state for the open job, or null; see `openEditor`.
let editor = null;
let prefetchTimer;

export function setPromptMethodChoices(offeredMethods) {
  fields.method.append(...PROMPT_METHODS.filter((name) => offeredMethods.includes(name)).map((name) => new Option(name)));
}

/** Calls `onChildSucceeded` with the child job. Keeps the edits if `job` is already open. */
export function openEditor(job, manifest, onChildSucceeded) {
  if (editor?.job.id === job.id || !fields.method.length) return;
  const { method, prompts = [], prompt_mode = "select", dilation_pixels = 0, keep_labels = [] } = job.options;
  const controller = new AbortController();
  const history = new PromptHistory(prompts, manifest.frames[0].index);
  const labels = new Set([1, ...history.getAllPrompts().map((prompt) => prompt.label)]);
  for (const frame of manifest.frames) for (const { label } of frame.objects ?? []) labels.add(label);
  editor = {
    job,
    manifest,
    onChildSucceeded,
    controller,
    history,
    labels,
    previewer: new PromptPreviewer(job.id, controller.signal),
    previewKey: null,
    activeLabel: keep_labels[0] ?? Math.min(...(prompts.length ? prompts.map(({ label = 1 }) => label) : labels)),
    showsAutomaticResult: !prompts.length || prompt_mode === "correct",
    isRunning: false,
  };
  form.reset();
  if ([...fields.method.options].some((option) => option.value === method)) fields.method.value = method;
  // Only csnet can correct an automatic result, and only its own.
  fields.prompt_mode.value = method === "csnet" && editor.showsAutomaticResult ? "correct" : "select";
  fields.dilation_pixels.value = dilation_pixels;
  fields.keep_labels.value = keep_labels.join(", ");
  form.hidden = false;
  setInputListener(addEdit, manifest);
  renderLabels();
  renderPromptedFrames();
  renderEditor();
}

export function closeEditor() {
  editor?.controller.abort();
  editor = null;
  form.hidden = true;
  setInputListener(null);
  setMaskOverride(null);
  drawMarkers([]);
  setText(statusElement, "");
  setText(errorElement, "");
}

export function hasUnsavedEdits() {
  return !!editor?.history.hasEdits && !editor.isRunning;
}

function addEdit(field, value) {
  editor.history.addEdit({ frame_index: getPresentedFrameIndex(), label: editor.activeLabel, field, value });
  // keep_labels would hide the object that has just been marked.
  const keptLabels = getKeptLabels();
  if (keptLabels.length) fields.keep_labels.value = [...new Set([...keptLabels, `${editor.activeLabel}`])].join(", ");
  if ($("[name=view_mode]:checked").value === "original") $("[name=view_mode][value=overlay]").click();
  renderPromptedFrames();
  renderEditor();
}

function undoEdit() {
  if (!hasUnsavedEdits()) return;
  const { frame_index, label } = editor.history.undoEdit();
  seekToFrame(frame_index);
  editor.activeLabel = label;
  $(`#labels [value="${label}"]`).checked = true;
  renderPromptedFrames();
  renderEditor();
}

function getKeptLabels() {
  return fields.keep_labels.value.split(/[\s,]+/).filter(Boolean);
}

/** The options that differ from the job's, which a child job would otherwise inherit. */
function getChangedOptions() {
  const { dilation_pixels = 0, keep_labels = [], method } = editor.job.options;
  const options = {};
  if (editor.history.hasEdits) options.prompts = editor.history.getEditedPrompts();
  if (editor.history.getAllPrompts().length) {
    const jobMode = editor.showsAutomaticResult ? "correct" : "select";
    if (options.prompts || fields.prompt_mode.value !== jobMode) options.prompt_mode = fields.prompt_mode.value;
    if (fields.method.value !== method) options.method = fields.method.value;
  }
  if (Number(fields.dilation_pixels.value) !== dilation_pixels) options.dilation_pixels = Number(fields.dilation_pixels.value);
  if (String(getKeptLabels()) !== String(keep_labels)) options.keep_labels = getKeptLabels().join(",");
  return options;
}

function canRun() {
  return !editor.isRunning && Object.keys(getChangedOptions()).length > 0;
}

function renderEditor() {
  const canCorrect = fields.method.value === "csnet";
  $("[name=prompt_mode][value=correct]").disabled = !canCorrect;
  if (!canCorrect) fields.prompt_mode.value = "select";
  if (editor.isRunning && $("#editor-fields").contains(document.activeElement)) $("#run").focus();
  $("#editor-fields").disabled = editor.isRunning;
  setAriaDisabled($("#undo"), !hasUnsavedEdits());
  setAriaDisabled($("#run"), !canRun());
  const options = { method: fields.method.value, dilation_pixels: fields.dilation_pixels.value, keep_labels: getKeptLabels() };
  setText($("#editor-options"), formatOptions(options));
  renderFrame();
}

function renderLabels() {
  const chips = [...editor.labels].sort((first, second) => first - second).map((label) => {
    const properties = { type: "radio", name: "label", value: label, checked: label === editor.activeLabel };
    const input = createElement("input", { ...properties, ariaLabel: `Object ${label}` });
    input.onchange = () => (editor.activeLabel = label);
    const chip = createElement("label", {}, input, `${label}`);
    chip.style.setProperty("--swatch-color", `rgb(${getTint(label)})`);
    return chip;
  });
  $("#labels").replaceChildren(...chips);
  $("#add-object").hidden = editor.labels.size === MAX_LABEL;
}

function renderPromptedFrames() {
  const frameIndices = new Set(editor.history.getAllPrompts().map((prompt) => prompt.frame_index));
  const buttons = [...frameIndices].sort((first, second) => first - second).map((frameIndex) => {
    const properties = { type: "button", className: "link", onclick: () => seekToFrame(frameIndex) };
    return createElement("button", properties, `Frame ${frameIndex}`);
  });
  if ($("#prompted-frames").contains(document.activeElement)) $("#undo").focus();
  $("#prompted-frames").replaceChildren(...buttons);
}

/** Draws the presented frame's markers and previewed mask, and fetches the mask if necessary. */
function renderFrame() {
  const frameIndex = getPresentedFrameIndex();
  const isOnFrame = (prompt) => prompt.frame_index === frameIndex;
  drawMarkers(editor.history.getAllPrompts().filter(isOnFrame));

  const prompts = editor.history.getEditedPrompts().filter(isOnFrame);
  // Points edit a tracked object's mask in either mode, and only `correct` previews that.
  const shot = editor.manifest.shots.find(({ last_frame }) => frameIndex <= last_frame);
  const editsTrackedMask = !editor.showsAutomaticResult && prompts.some((prompt) => editor.history.isCorrection(prompt, shot));
  const body = { frame_index: frameIndex, prompts, prompt_mode: editsTrackedMask ? "correct" : fields.prompt_mode.value };
  const labels = editor.previewer.getCachedLabels(body);
  const needsFetch = prompts.length && !labels && !isPlaying();
  const previewKey = needsFetch ? JSON.stringify(body) : null;
  if (labels) {
    const hidesAll = editor.showsAutomaticResult && fields.prompt_mode.value === "select";
    setMaskOverride({ frameIndex, labels, replacedLabels: hidesAll ? null : prompts.map((prompt) => prompt.label) });
  } else if (!prompts.length) {
    setMaskOverride(null);
  }
  if (previewKey === editor.previewKey || editor.isRunning) return;
  editor.previewKey = previewKey;
  setText(errorElement, "");
  setText(statusElement, needsFetch ? "Previewing the mask…" : "");
  if (needsFetch) fetchPreview(body, previewKey);
}

async function fetchPreview(body, previewKey) {
  const requester = editor;
  const isCurrent = () => editor === requester && editor.previewKey === previewKey && !editor.isRunning;
  while (isCurrent()) {
    try {
      await editor.previewer.fetchLabels(body);
      if (editor === requester) renderFrame();
      return;
    } catch (error) {
      if (!isCurrent()) return;
      // The previous mask does not belong to these prompts.
      setMaskOverride(null);
      // The first preview can time out while a worker downloads the model.
      if (error.isRetryable) setText(statusElement, `${error.message} Trying again…`);
      else return showPreviewError(error);
      await waitBeforeRetry();
    }
  }
}

function showPreviewError({ message }) {
  setText(statusElement, "");
  setText(errorElement, `No preview: ${message}`);
}

/** Has the worker load the model and embed the frame once a click looks likely. */
function schedulePrefetch() {
  clearTimeout(prefetchTimer);
  prefetchTimer = setTimeout(() => {
    const isClickLikely = $("#stage").matches(":hover, :focus") || form.matches(":focus-within");
    if (!editor || editor.isRunning || isPlaying() || !isClickLikely) return;
    const frameIndex = getPresentedFrameIndex();
    if (editor.history.getEditedPrompts().some((prompt) => prompt.frame_index === frameIndex)) return;
    // A real preview would report the same error.
    editor.previewer.fetchLabels({ frame_index: frameIndex, prompts: [] }).catch(() => {});
  }, PREFETCH_DELAY_MS);
}

async function runChildJob() {
  if (!canRun()) return;
  const { job, manifest, controller, onChildSucceeded } = editor;
  const showStatus = (text) => setText(statusElement, text);
  const options = { signal: controller.signal, onRetry: showStatus };
  const body = { parent_job_id: job.id, formats: ["preview"], ...getChangedOptions() };
  editor.isRunning = true;
  setInputListener(null);
  renderEditor();
  showStatus("Starting the job…");
  try {
    const headers = { "Idempotency-Key": createIdempotencyKey() };
    // Closing the viewer must not abort the submission, only the wait for its result.
    let childJob = await sendWithRetries("POST", "jobs", { body, headers, onRetry: showStatus });
    emitEvent("job-created");
    controller.signal.throwIfAborted();
    childJob = await waitForJob(childJob, isTerminal, { ...options, onUpdate: (update) => showStatus(formatProgress(update)) });
    if (childJob.status !== "succeeded") throw new Error(formatSentence(childJob.error?.detail ?? "the job was cancelled"));
    onChildSucceeded(childJob);
  } finally {
    // After a failure the edits remain, to be corrected and run again.
    if (!controller.signal.aborted) {
      editor.isRunning = false;
      editor.previewKey = null;
      setInputListener(addEdit, manifest);
      showStatus("");
      renderEditor();
    }
  }
}

$("#add-object").onclick = () => {
  let label = 1;
  while (editor.labels.has(label)) label += 1;
  editor.labels.add((editor.activeLabel = label));
  if (fields.tool.value === "negative_points") fields.tool.value = "points";
  renderLabels();
  $(`#labels [value="${label}"]`).focus();
};
$("#undo").onclick = undoEdit;
form.oninput = renderEditor;
form.onsubmit = reportErrors(errorElement, runChildJob);
addEventListener("frame-presented", () => editor && renderFrame());
addEventListener("frame-presented", schedulePrefetch);
for (const type of ["pointerenter", "focus"]) $("#stage").addEventListener(type, schedulePrefetch);
form.addEventListener("focusin", schedulePrefetch);
addEventListener("keydown", (event) => {
  const isUndoShortcut = (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key === "z";
  // A text field has its own undo.
  if (!isUndoShortcut || event.target.matches("input:read-write") || !hasUnsavedEdits()) return;
  event.preventDefault();
  undoEdit();
});
addEventListener("beforeunload", (event) => {
  if (hasUnsavedEdits()) event.preventDefault();
});
