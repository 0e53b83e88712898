// Plays the `preview` format. The canvas and the frame label change together, and only when the
// browser presents a frame: `currentTime` and `seeked` say nothing about the pixels.
// A position counts from the job's first frame; a frame index is the source's.

import { $, emitEvent, setText } from "./dom.js";
import { captureFrame, clearFrame, resizeCanvas } from "./renderer.js";
import { formatDuration } from "./text.js";
import { drawChart, findLeastConfidentPositions } from "./timeline.js";

const H264_MEDIA_TYPE = 'video/mp4; codecs="avc1.64001f"';
// The manifest and the browser both round timestamps to microseconds.
const TIMESTAMP_TOLERANCE_SECONDS = 1e-4;
const MAX_SEEK_OFFSET_SECONDS = 0.01;
const PRESENTATION_TIMEOUT_MS = 500;

const slider = $("#frame-slider");
let video = null;
let manifest = null;
let presentedPosition = null;
// The position that the current seek has yet to present, and that of the next seek; or null.
let targetPosition = null;
let queuedPosition = null;
let seekCount = 0;
let presentationTimer;
let leastConfidentPositions = [];

/** Calls `onReady` once a frame is on the canvas, and `onError` with a message at any time. */
export function loadPlayer(url, jobManifest, { frameIndex = 0, onReady, onError }) {
  unloadPlayer();
  manifest = jobManifest;
  leastConfidentPositions = findLeastConfidentPositions(manifest.frames);
  slider.max = manifest.frames.length - 1;
  targetPosition = clampPosition(frameIndex - manifest.frames[0].index);
  // Each load has its own element, so that no event of an earlier video can reach it.
  const element = (video = Object.assign(document.createElement("video"), { playsInline: true, preload: "auto" }));
  const listen = (type, listener) => element.addEventListener(type, () => element === video && listener());
  listen("error", () => onError(describeMediaError(element)));
  listen("loadeddata", () => startSeek());
  listen("seeked", handleSeeked);
  listen("play", renderPlayButton);
  listen("pause", handlePause);
  element.requestVideoFrameCallback(function handleVideoFrame(_, { mediaTime }) {
    if (element !== video) return;
    element.requestVideoFrameCallback(handleVideoFrame);
    const isFirstFrame = presentedPosition === null;
    if (isFirstFrame) resizeCanvas(element.videoWidth, element.videoHeight / 2);
    presentFrame(mediaTime);
    if (!isFirstFrame || presentedPosition === null) return;
    $("#stage").style.setProperty("--aspect-ratio", manifest.width / manifest.height);
    $("#player").hidden = false;
    drawChart($("#chart"), manifest);
    onReady();
  });
  element.src = url;
}

export function unloadPlayer() {
  const element = video;
  video = manifest = presentedPosition = targetPosition = queuedPosition = null;
  clearTimeout(presentationTimer);
  element?.removeAttribute("src");
  element?.load();
  clearFrame();
  $("#player").hidden = true;
  renderPlayButton();
}

/** Undefined until a frame is on the canvas. */
export function getPresentedFrameIndex() {
  return manifest?.frames[presentedPosition]?.index;
}

export function isPlaying() {
  return !!video && !video.paused;
}

/** Pauses on the source's frame `frameIndex`, or on the nearest one that the job has. */
export function seekToFrame(frameIndex) {
  if (presentedPosition !== null) seekToPosition(frameIndex - manifest.frames[0].index);
}

function seekToPosition(position) {
  queuedPosition = slider.valueAsNumber = clampPosition(position);
  video.pause();
  // One seek runs at a time, so that each presents its frame while the user scrubs.
  if (targetPosition === null) startQueuedSeek();
}

function startQueuedSeek() {
  [targetPosition, queuedPosition] = [queuedPosition, null];
  startSeek();
}

function startSeek() {
  if (targetPosition === null) return;
  const start = getStartSeconds(targetPosition);
  const duration = targetPosition < manifest.frames.length - 1 ? getStartSeconds(targetPosition + 1) - start : Infinity;
  // A browser presents no frame for a seek to the current time, so the offset alternates.
  seekCount += 1;
  video.currentTime = start + Math.min(duration, MAX_SEEK_OFFSET_SECONDS) * (seekCount % 2 ? 0.3 : 0.6);
}

function handleSeeked() {
  clearTimeout(presentationTimer);
  if (targetPosition === null) return;
  // Under load a frame callback can be skipped. The animation frame defers this in a hidden tab.
  const repeatSeek = () => requestAnimationFrame(() => video?.seeking || startSeek());
  presentationTimer = setTimeout(repeatSeek, PRESENTATION_TIMEOUT_MS);
}

// The element runs ahead of the last presented frame; return it to the frame that the user sees.
function handlePause() {
  renderPlayButton();
  if (targetPosition === null && video.paused) seekToPosition(video.ended ? Infinity : presentedPosition);
}

function presentFrame(mediaTime) {
  // At rest, the canvas already has the frame that was asked for.
  if (video.paused && targetPosition === null) return;
  const frame = new VideoFrame(video);
  try {
    // In Chromium `frame` can be newer than `mediaTime`. In Firefox its timestamp is always near 0.
    const position = findPosition(Math.max(mediaTime, frame.timestamp / 1e6));
    // During a seek, `mediaTime` can belong to a frame that has already been replaced.
    if (targetPosition !== null && position !== targetPosition) return;
    presentedPosition = position;
    captureFrame(frame, manifest.frames[position].index);
  } finally {
    frame.close();
  }
  const { index, time_seconds, confidence } = manifest.frames[presentedPosition];
  slider.valueAsNumber = queuedPosition ?? presentedPosition;
  slider.ariaValueText = `frame ${index} · ${formatDuration(time_seconds)} · confidence ${confidence.toFixed(2)}`;
  setText($("#frame-label"), slider.ariaValueText);
  clearTimeout(presentationTimer);
  startQueuedSeek();
  emitEvent("frame-presented");
}

function getStartSeconds(position) {
  return manifest.frames[position].time_seconds - manifest.frames[0].time_seconds;
}

/** The position of the frame that is on screen at `seconds`, by binary search. */
function findPosition(seconds) {
  let [low, high] = [0, manifest.frames.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (getStartSeconds(middle) <= seconds + TIMESTAMP_TOLERANCE_SECONDS) low = middle;
    else high = middle - 1;
  }
  return low;
}

function clampPosition(position) {
  return Math.min(Math.max(position, 0), manifest.frames.length - 1);
}

// A failed request has the same error code as an unsupported codec.
function describeMediaError(element) {
  if (!element.canPlayType(H264_MEDIA_TYPE)) return "This browser cannot play the preview, which is H.264.";
  if (element.error.code === MediaError.MEDIA_ERR_DECODE) return "The browser failed to decode the preview.";
  return "The preview could not be loaded from the server.";
}

function renderPlayButton() {
  setText($("#play"), isPlaying() ? "Pause" : "Play");
}

$("#play").onclick = () => {
  if (isPlaying()) return seekToPosition(presentedPosition);
  const position = slider.valueAsNumber;
  video.currentTime = position === manifest.frames.length - 1 ? 0 : getStartSeconds(position) + TIMESTAMP_TOLERANCE_SECONDS;
  targetPosition = queuedPosition = null;
  // A pause rejects this promise, and the error event reports real failures.
  video.play().catch(() => {});
};
slider.oninput = () => seekToPosition(slider.valueAsNumber);
$("#previous-frame").onclick = () => seekToPosition(slider.valueAsNumber - 1);
$("#next-frame").onclick = () => seekToPosition(slider.valueAsNumber + 1);
$("#least-confident").onclick = () => {
  const nextIndex = leastConfidentPositions.indexOf(slider.valueAsNumber) + 1;
  seekToPosition(leastConfidentPositions[nextIndex] ?? leastConfidentPositions[0]);
};
addEventListener("resize", () => presentedPosition === null || drawChart($("#chart"), manifest));
