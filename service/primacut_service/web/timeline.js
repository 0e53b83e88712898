// The chart under the player: mask area, confidence and shot boundaries.

const LOW_CONFIDENCE_THRESHOLD = 0.8;

/**
 * The position of the minimum of each run of low-confidence frames, by ascending confidence.
 * If no frame is below the threshold, the position of the overall minimum.
 */
export function findLeastConfidentPositions(frames) {
  const isLow = (position) => frames[position]?.confidence < LOW_CONFIDENCE_THRESHOLD;
  const compareConfidence = (first, second) => frames[first].confidence - frames[second].confidence;
  const runMinima = [];
  let overallMinimum = 0;
  for (const position of frames.keys()) {
    if (compareConfidence(position, overallMinimum) < 0) overallMinimum = position;
    if (!isLow(position)) continue;
    if (!isLow(position - 1)) runMinima.push(position);
    else if (compareConfidence(position, runMinima.at(-1)) < 0) runMinima[runMinima.length - 1] = position;
  }
  return runMinima.length ? runMinima.sort(compareConfidence) : [overallMinimum];
}

export function drawChart(canvas, { frames, shots }) {
  const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
  const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  const getColor = (name) => getComputedStyle(canvas).getPropertyValue(`--${name}-color`);
  const [areaColor, lowConfidenceColor] = [getColor("area"), getColor("low-confidence")];
  const maxArea = frames.reduce((maximum, { area }) => Math.max(maximum, area), 1e-9);
  const getPosition = (x) => Math.round((x / width) * (frames.length - 1));

  // A pixel column that covers several frames shows their minimum confidence.
  context.beginPath();
  for (let x = 0; x < width; x += 1) {
    const columnFrames = frames.slice(getPosition(x), Math.max(getPosition(x + 1), getPosition(x) + 1));
    const confidence = columnFrames.reduce((minimum, frame) => Math.min(minimum, frame.confidence), 1);
    context.fillStyle = lowConfidenceColor;
    if (confidence < LOW_CONFIDENCE_THRESHOLD) context.fillRect(x, 0, 1, height);
    context.fillStyle = areaColor;
    context.fillRect(x, height, 1, (-0.6 * height * columnFrames[0].area) / maxArea);
    context.lineTo(x, height * (0.96 - 0.92 * confidence));
  }
  context.lineWidth = 2 * devicePixelRatio;
  context.strokeStyle = getColor("confidence");
  context.stroke();

  context.fillStyle = getColor("shot-boundary");
  for (const { first_frame } of shots.slice(1)) {
    const x = ((first_frame - frames[0].index - 0.5) / (frames.length - 1)) * width;
    context.fillRect(x - devicePixelRatio, 0, 2 * devicePixelRatio, height);
  }
}
