// Formatting of numbers, times and options for display.

const OPTION_FORMATTERS = {
  method: (method) => method !== "csnet" && method,
  quality: (quality) => quality !== "standard" && `${quality} quality`,
  objects: (count) => Number(count) !== 1 && formatCount(count, "object"),
  start: (time) => `start ${formatTimeOption(time)}`,
  end: (time) => `end ${formatTimeOption(time)}`,
  prompts: ({ length }, { prompt_mode }) =>
    length && `${prompt_mode === "correct" ? "corrected" : "selected"} with ${formatCount(length, "prompt")}`,
  keep_labels: (labels) => labels.length && `keep ${labels}`,
  dilation_pixels: (pixels) => Number(pixels) && `dilation ${pixels} px`,
  allow_truncated: () => "truncated allowed",
};

/** Lists the options that differ from their defaults. Takes a job's `options` or a form's values. */
export function formatOptions(options) {
  return Object.entries(OPTION_FORMATTERS)
    .map(([name, formatValue]) => options[name] && formatValue(options[name], options))
    .filter(Boolean)
    .join(" · ");
}

export function formatCount(count, noun) {
  return `${count} ${noun}${Number(count) === 1 ? "" : "s"}`;
}

export function formatSentence(text) {
  // A leading option name, as in "class_name: …", keeps its spelling.
  const capitalized = text.replace(/^[a-z](?![a-z]*[_:[])/, (letter) => letter.toUpperCase());
  return capitalized.endsWith(".") ? capitalized : `${capitalized}.`;
}

/** Formats as [h:]m:ss. */
export function formatDuration(seconds) {
  const padNumber = (value) => String(Math.floor(value) % 60).padStart(2, "0");
  const minutes = Math.floor(seconds / 60);
  return `${minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${padNumber(minutes)}`}:${padNumber(seconds)}`;
}

export function formatDate(timestamp) {
  return new Date(timestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

/** A job has no `video` until its `source_url` has been downloaded. */
export function formatJobName(job) {
  return job.video?.name || job.options.source_url || job.id;
}

export function formatProgress({ status, progress }) {
  const { frames_done, frames_total, eta_seconds, queue_position } = progress;
  if (status === "queued") return queue_position ? `Number ${queue_position} in the queue` : "Queued";
  if (!frames_total) return "Reading the video";
  if (frames_done === frames_total) return "Writing files";
  const eta = eta_seconds === null ? "" : `, about ${formatDuration(Math.ceil(eta_seconds))} left`;
  return `${frames_done} of ${formatCount(frames_total, "frame")}${eta}`;
}

function formatTimeOption(time) {
  if (typeof time === "string") return time;
  return formatDuration(time) + (time % 1).toFixed(3).slice(1).replace(/\.?0+$/, "");
}
