// Draws a frame of the `preview` format, whose top half is the image and bottom half the tinted masks.

import { $ } from "./dom.js";

// The same colors as the `overlay` and `preview` exporters use, from label 1 on.
const TINTS = [[255, 40, 110], [0, 200, 255], [255, 200, 0], [80, 255, 80], [170, 90, 255], [255, 120, 0]];
const TINT_ALPHA = 0.45;
// A mask pixel has a channel of at least this value, even after compression.
const MASK_THRESHOLD = 128;

const frameContext = createContext();
const outputContext = $("#frame-canvas").getContext("2d");
let capturedFrameIndex = null;
let maskOverride = null;

export function getTint(label) {
  return TINTS[(label - 1) % TINTS.length];
}

export function resizeCanvas(width, height) {
  Object.assign(outputContext.canvas, { width, height });
  Object.assign(frameContext.canvas, { width, height: 2 * height });
}

/** Copies the VideoFrame `frame`, so that a later redraw shows the same pixels, and draws it. */
export function captureFrame(frame, frameIndex) {
  frameContext.drawImage(frame, 0, 0, frameContext.canvas.width, frameContext.canvas.height);
  capturedFrameIndex = frameIndex;
  drawFrame();
}

export function clearFrame() {
  capturedFrameIndex = null;
  frameContext.reset();
  outputContext.reset();
}

/**
 * Shows other masks on one frame. `override` is null, or has `frameIndex`, `labels` (from
 * `decodeLabels`) and `replacedLabels`: the job's labels to hide there, or null to hide all.
 */
export function setMaskOverride(override) {
  const needsRedraw = [maskOverride, override].some((each) => each?.frameIndex === capturedFrameIndex);
  maskOverride = override;
  if (needsRedraw) drawFrame();
}

/** Decodes a PNG Blob in the PASCAL VOC palette to one label (below 64) per canvas pixel. */
export async function decodeLabels(png) {
  const bitmap = await createImageBitmap(png, { colorSpaceConversion: "none" });
  const { width, height } = outputContext.canvas;
  const context = createContext();
  Object.assign(context.canvas, { width, height });
  context.imageSmoothingEnabled = false;
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  const pixels = context.getImageData(0, 0, width, height).data;
  return new Uint8Array(width * height).map((_, index) => {
    let label = 0;
    for (let channel = 0; channel < 3; channel += 1) {
      // Label bits 0-2 are bit 7 of R, G and B, and bits 3-5 their bit 6. Rounding removes the
      // noise that fingerprinting protection adds.
      const highBits = (pixels[4 * index + channel] + 32) >> 6;
      label |= ((highBits >> 1) << channel) | ((highBits & 1) << (channel + 3));
    }
    return label;
  });
}

function createContext() {
  return document.createElement("canvas").getContext("2d", { willReadFrequently: true });
}

function drawFrame() {
  if (capturedFrameIndex === null) return;
  const { width, height } = outputContext.canvas;
  const viewMode = $("[name=view_mode]:checked").value;
  const image = frameContext.getImageData(0, 0, width, height);
  if (viewMode !== "original") {
    const tints = frameContext.getImageData(0, height, width, height).data;
    if (maskOverride?.frameIndex === capturedFrameIndex) applyOverride(tints, maskOverride);
    (viewMode === "cutout" ? clearBackground : blendTints)(image, tints);
  }
  outputContext.putImageData(image, 0, 0);
}

function clearBackground({ data: pixels }, tints) {
  for (let offset = 0; offset < pixels.length; offset += 4) {
    if (!isMaskPixel(tints, offset)) pixels[offset + 3] = 0;
  }
}

// The outline is opaque, so that a mask shows on an object of the tint's own color.
function blendTints({ data: pixels, width }, tints) {
  const neighborSteps = [-4, 4, -4 * width, 4 * width];
  for (let offset = 0; offset < pixels.length; offset += 4) {
    if (!isMaskPixel(tints, offset)) continue;
    const alpha = neighborSteps.every((step) => isMaskPixel(tints, offset + step)) ? TINT_ALPHA : 1;
    for (let index = offset; index < offset + 3; index += 1) pixels[index] += alpha * (tints[index] - pixels[index]);
  }
}

function applyOverride(tints, { labels, replacedLabels }) {
  const replacedTints = replacedLabels?.map(getTint) ?? TINTS;
  labels.forEach((label, index) => {
    const offset = 4 * index;
    if (label) tints.set(getTint(label), offset);
    else if (isMaskPixel(tints, offset) && replacedTints.includes(findNearestTint(tints, offset))) tints.fill(0, offset, offset + 3);
  });
}

function isMaskPixel(tints, offset) {
  return Math.max(tints[offset], tints[offset + 1], tints[offset + 2]) >= MASK_THRESHOLD;
}

// By the angle between colors, since compression darkens a mask's edge.
function findNearestTint(tints, offset) {
  const computeProjection = ([red, green, blue]) =>
    (red * tints[offset] + green * tints[offset + 1] + blue * tints[offset + 2]) / Math.sqrt(red ** 2 + green ** 2 + blue ** 2);
  return TINTS.reduce((nearest, tint) => (computeProjection(tint) > computeProjection(nearest) ? tint : nearest));
}

$("#view-modes").onchange = drawFrame;
