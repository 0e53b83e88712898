// The HTTP client: requests, retries and errors.

import { emitEvent } from "./dom.js";
import { formatSentence } from "./text.js";

const RETRY_DELAY_MS = 1000;
// The server holds a poll until all of the job's exports have ended, so this bounds the latency.
const LONG_POLL_SECONDS = 2;
// Status 0 is a network failure. A proxy answers 502 or 504 while the server restarts.
const RETRYABLE_STATUS_CODES = [0, 429, 502, 503, 504];

let owner = null;
let sessionController = new AbortController();

export class ApiError extends Error {
  /** `problem` is the problem+json body, or null if a proxy answered or nothing did. */
  constructor(status, problem) {
    super(formatSentence(problem?.detail ?? describeStatusCode(status)));
    this.status = status;
    this.code = problem?.code;
    this.isRetryable = RETRYABLE_STATUS_CODES.includes(status);
  }
}

function describeStatusCode(status) {
  if (status === 413) return "the file exceeds the request size limit of a proxy in front of the server (HTTP 413)";
  if (status === 502 || status === 504) return `the proxy cannot reach the server (HTTP ${status})`;
  return status ? `the server answered HTTP ${status}` : "the server cannot be reached";
}

/** Aborts every request and retry of the previous owner. `newOwner` is null when signed out. */
export function setOwner(newOwner) {
  sessionController.abort();
  sessionController = new AbortController();
  owner = newOwner;
}

/** With this header the server answers 401 if another tab has signed in as a different owner. */
export function getOwnerHeaders() {
  return owner === null ? {} : { "Primacut-Owner": encodeURIComponent(owner) };
}

export function createIdempotencyKey() {
  // crypto.randomUUID is missing on a plain-HTTP origin.
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/**
 * Resolves to the response's JSON, its Blob for an image, or null for status 204.
 * `body` is a FormData, or an object to send as JSON. Rejects with ApiError or AbortError.
 */
export async function sendRequest(method, path, { body, headers, signal } = {}) {
  const isJson = body && !(body instanceof FormData);
  const request = new Request(path, {
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: { ...getOwnerHeaders(), ...(isJson && { "Content-Type": "application/json" }), ...headers },
    signal: combineSignals(signal),
  });
  let response, content;
  try {
    response = await fetch(request);
    const contentType = response.headers.get("Content-Type") ?? "";
    if (contentType.startsWith("image/")) content = await response.blob();
    else if (response.status !== 204 && contentType.includes("json")) content = await response.json();
  } catch {
    request.signal.throwIfAborted();
    throw new ApiError(0);
  }
  request.signal.throwIfAborted();
  if (response.ok) return content ?? null;
  if (response.status === 401) emitEvent("unauthorized");
  throw new ApiError(response.status, content);
}

/** `sendRequest`, repeated while its error is retryable. Calls `onRetry` with a status message. */
export async function sendWithRetries(method, path, { onRetry, ...options } = {}) {
  const signal = combineSignals(options.signal);
  for (;;) {
    try {
      return await sendRequest(method, path, { ...options, signal });
    } catch (error) {
      if (!error.isRetryable) throw error;
      onRetry?.(`${error.message} Trying again…`);
      await waitBeforeRetry();
    }
  }
}

export function waitBeforeRetry() {
  return new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
}

/** Polls until `isDone(job)`, and resolves to that job. */
export async function waitForJob(job, isDone, { onUpdate, ...options }) {
  while (!isDone(job)) {
    onUpdate(job);
    job = await sendWithRetries("GET", `jobs/${job.id}?wait=${LONG_POLL_SECONDS}`, options);
  }
  return job;
}

export function isTerminal({ status }) {
  return status !== "queued" && status !== "running";
}

/** Has the server export `format` with the parameters in `body`, and resolves to the file's URL. */
export async function requestOutput(jobId, format, { body, signal, onStatus, statusText }) {
  const url = `jobs/${jobId}/outputs/${format}`;
  const options = { signal, onRetry: onStatus, onUpdate: () => onStatus(statusText) };
  const isDone = ({ outputs }) => !outputs[format] || isTerminal(outputs[format]);
  onStatus(statusText);
  for (;;) {
    let job;
    try {
      job = await sendWithRetries("POST", url, { ...options, body });
    } catch (error) {
      if (error.code !== "not_ready") throw error;
      // An export with other parameters is in progress: wait for it, and repeat the request.
      job = await sendWithRetries("GET", `jobs/${jobId}`, options);
      if (job.status !== "succeeded") throw error;
      await waitForJob(job, isDone, options);
      continue;
    }
    const output = (await waitForJob(job, isDone, options)).outputs[format];
    if (output?.status === "succeeded") return url;
    // A restore from storage drops unfinished exports; a missing one is requested again.
    if (output) throw new Error(formatSentence(output.error?.detail ?? `the export was ${output.status}`));
  }
}

function combineSignals(signal) {
  return signal ? AbortSignal.any([sessionController.signal, signal]) : sessionController.signal;
}
