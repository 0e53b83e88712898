// Turns mouse, touch and keyboard input on the frame into points and boxes, and draws them.
// Coordinates are display pixels, as in the manifest, whatever the size of the preview.

import { $ } from "./dom.js";
import { getPresentedFrameIndex, isPlaying, seekToFrame } from "./player.js";
import { getTint } from "./renderer.js";

const MIN_DRAG_DISTANCE_CSS_PIXELS = 8;
const KEYBOARD_STEP_FRACTION = 0.01;
const KEYBOARD_FAST_STEP_FRACTION = 0.1;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const stage = $("#stage");
let frameSize = [1, 1];
let onInput = null;
let pointerDownEvent = null;
// The first corner of a box that is made with two clicks, taps or key presses.
let firstCorner = null;
let cursor = [0, 0];

/** `listener(field, value)` receives a prompt's field name with a point or a box. Null disables input. */
export function setInputListener(listener, { width, height } = {}) {
  onInput = listener;
  stage.classList.toggle("editable", !!listener);
  cancelGesture();
  if (!listener) return;
  frameSize = [width, height];
  moveCursor([width / 2, height / 2]);
}

export function drawMarkers(prompts) {
  const groups = prompts.map(({ label, box, points, negative_points }) => {
    const group = createSvgElement("g");
    group.style.setProperty("--swatch-color", `rgb(${getTint(label)})`);
    if (box) group.append(createSvgElement("rect", getRectAttributes(box)));
    group.append(...(points ?? []).map((point) => createPointMarker(point, "positive", "M-4 0h8M0-4v8")));
    group.append(...(negative_points ?? []).map((point) => createPointMarker(point, "negative", "M-4 0h8")));
    return group;
  });
  $("#markers").replaceChildren(...groups);
}

function createPointMarker([x, y], className, path) {
  const marker = createSvgElement("svg", { class: className, x: toPercent(x + 0.5, 0), y: toPercent(y + 0.5, 1) });
  marker.append(createSvgElement("circle", { r: 8 }), createSvgElement("path", { d: path }));
  return marker;
}

function createSvgElement(tagName, attributes = {}) {
  return setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tagName), attributes);
}

function setAttributes(element, attributes) {
  for (const attribute of Object.entries(attributes)) element.setAttribute(...attribute);
  return element;
}

function toPercent(value, axis) {
  return `${(100 * value) / frameSize[axis]}%`;
}

function getRectAttributes([x, y, width, height]) {
  return { x: toPercent(x, 0), y: toPercent(y, 1), width: toPercent(width, 0), height: toPercent(height, 1) };
}

function clampPoint(point) {
  return point.map((value, axis) => Math.min(Math.max(value, 0), frameSize[axis] - 1));
}

function getEventPoint({ clientX, clientY }) {
  const { left, top, width, height } = stage.getBoundingClientRect();
  return clampPoint([((clientX - left) / width) * frameSize[0], ((clientY - top) / height) * frameSize[1]]).map(Math.floor);
}

/** The [x, y, width, height] that includes both corner pixels. */
function buildBox([x1, y1], [x2, y2]) {
  return [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1) + 1, Math.abs(y2 - y1) + 1];
}

function isDrag({ clientX, clientY }) {
  return Math.hypot(clientX - pointerDownEvent.clientX, clientY - pointerDownEvent.clientY) >= MIN_DRAG_DISTANCE_CSS_PIXELS;
}

function drawDraftBox(corner, oppositeCorner) {
  setAttributes($("#draft-box"), getRectAttributes(buildBox(corner, oppositeCorner))).removeAttribute("hidden");
}

function cancelGesture() {
  pointerDownEvent = firstCorner = null;
  $("#draft-box").setAttribute("hidden", "");
}

function finishGesture(field, value) {
  cancelGesture();
  onInput(field, value);
}

function markPoint(point, isNegative) {
  const tool = isNegative ? "negative_points" : $("[name=tool]:checked").value;
  if (tool !== "box") return finishGesture(tool, point);
  // A double click would otherwise make a box of one pixel.
  if (firstCorner && String(firstCorner) !== String(point)) return finishGesture("box", buildBox(firstCorner, point));
  pointerDownEvent = null;
  firstCorner = point;
  drawDraftBox(point, point.map((value) => value + frameSize[0] * KEYBOARD_STEP_FRACTION));
}

function moveCursor(point) {
  cursor = clampPoint(point);
  setAttributes($("#keyboard-cursor"), { cx: toPercent(cursor[0], 0), cy: toPercent(cursor[1], 1) });
  if (firstCorner) drawDraftBox(firstCorner, cursor);
}

stage.onpointerdown = (event) => {
  // A second finger starts a pinch.
  if (!event.isPrimary) return cancelGesture();
  if (event.button !== 0) return;
  if (isPlaying()) return seekToFrame(getPresentedFrameIndex());
  if (!onInput) return;
  pointerDownEvent = event;
  stage.setPointerCapture(event.pointerId);
};
// Focus from a shift-click would show the keyboard cursor.
stage.onmousedown = (event) => event.preventDefault();
stage.onpointermove = (event) => {
  const corner = pointerDownEvent && isDrag(event) ? getEventPoint(pointerDownEvent) : firstCorner;
  if (corner) drawDraftBox(corner, getEventPoint(event));
};
stage.onpointerup = (event) => {
  if (!pointerDownEvent) return;
  if (isDrag(event)) finishGesture("box", buildBox(getEventPoint(pointerDownEvent), getEventPoint(event)));
  else markPoint(getEventPoint(pointerDownEvent), event.shiftKey);
};
stage.onpointercancel = cancelGesture;
stage.onkeydown = (event) => {
  if (!onInput || event.altKey || event.ctrlKey || event.metaKey) return;
  const direction = ARROW_DIRECTIONS[event.key];
  if (direction) {
    const fraction = event.shiftKey ? KEYBOARD_FAST_STEP_FRACTION : KEYBOARD_STEP_FRACTION;
    moveCursor(cursor.map((value, axis) => value + direction[axis] * fraction * frameSize[axis]));
  } else if (event.key === "Enter" || event.key === " ") {
    if (isPlaying()) seekToFrame(getPresentedFrameIndex());
    else if (!event.repeat) markPoint(cursor.map(Math.floor), event.shiftKey);
  } else {
    return;
  }
  event.preventDefault();
};
addEventListener("keydown", (event) => {
  if (event.key === "Escape") cancelGesture();
});
$("#tools").addEventListener("change", cancelGesture);
