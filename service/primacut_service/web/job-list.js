// The job list. It polls, because a browser allows too few connections for one stream per job.

import { isTerminal, sendRequest } from "./api.js";
import { $, setText } from "./dom.js";
import { createRow, removeRow, setRowStatus, setRowTitle } from "./rows.js";
import { formatCount, formatDate, formatJobName, formatOptions, formatProgress, formatSentence } from "./text.js";
import { closeViewer, getOpenJobId, openViewer } from "./viewer.js";

const PAGE_SIZE = 30;
const ACTIVE_POLL_INTERVAL_MS = 500;
const IDLE_POLL_INTERVAL_MS = 4000;

const entriesByJobId = new Map();
let pageCount = 1;
let pollTimer;
let pollController;

export function startJobList() {
  pageCount = 1;
  refreshJobs();
}

export function stopJobList() {
  cancelPoll();
  renderJobs([]);
  $("#no-jobs").hidden = $("#older-jobs").hidden = true;
  setText($("#jobs-status"), "");
  setText($("#jobs-error"), "");
}

/** Polls now, and schedules the next poll. Never rejects. */
export async function refreshJobs() {
  if ($("main").hidden) return;
  cancelPoll();
  const { signal } = (pollController = new AbortController());
  let interval = IDLE_POLL_INTERVAL_MS;
  try {
    const { jobs, hasOlderJobs } = await fetchJobs(signal);
    renderJobs(jobs);
    $("#no-jobs").hidden = jobs.length > 0;
    if (!hasOlderJobs && document.activeElement === $("#older-jobs")) $("#jobs").lastElementChild?.focus();
    $("#older-jobs").hidden = !hasOlderJobs;
    setText($("#jobs-error"), "");
    if (!jobs.every(isTerminal)) interval = ACTIVE_POLL_INTERVAL_MS;
    await closeViewerIfDeleted(signal);
  } catch (error) {
    if (!signal.aborted) setText($("#jobs-error"), `${error.message} Trying again…`);
  }
  if (!signal.aborted) pollTimer = setTimeout(refreshJobs, interval);
}

function cancelPoll() {
  clearTimeout(pollTimer);
  pollController?.abort();
}

async function fetchJobs(signal) {
  const jobs = [];
  let cursor = "";
  for (let pageIndex = 0; pageIndex < pageCount && cursor !== null; pageIndex += 1) {
    const page = await sendRequest("GET", `jobs?limit=${PAGE_SIZE}&cursor=${cursor}`, { signal });
    jobs.push(...page.jobs);
    cursor = page.next_cursor;
  }
  return { jobs, hasOlderJobs: cursor !== null };
}

async function closeViewerIfDeleted(signal) {
  const jobId = getOpenJobId();
  if (!jobId || entriesByJobId.has(jobId)) return;
  // Newer jobs may only have pushed it off the listed pages.
  try {
    await sendRequest("GET", `jobs/${jobId}`, { signal });
  } catch (error) {
    if (error.status !== 404) throw error;
    if (jobId !== getOpenJobId()) return;
    setText($("#jobs-status"), `${$("#viewer-name").textContent} was deleted or has expired.`);
    closeViewer();
  }
}

// Rows are updated in place, so that they keep the keyboard focus.
function renderJobs(jobs) {
  const jobIds = new Set(jobs.map((job) => job.id));
  for (const [jobId, { row }] of entriesByJobId) {
    if (jobIds.has(jobId)) continue;
    removeRow(row);
    entriesByJobId.delete(jobId);
  }
  jobs.forEach((job, index) => {
    if (!entriesByJobId.has(job.id)) {
      const row = createJobRow(job.id);
      $("#jobs").insertBefore(row, $("#jobs").children[index] ?? null);
      entriesByJobId.set(job.id, { row });
    }
    const { row } = Object.assign(entriesByJobId.get(job.id), { job });
    const warnings = job.warnings?.length ? formatCount(job.warnings.length, "warning") : "";
    setRowTitle(row, { name: formatJobName(job), options: formatOptions(job.options), warnings });
    setRowStatus(row, getRowStatus(job));
  });
}

function createJobRow(jobId) {
  const getJob = () => entriesByJobId.get(jobId).job;
  const row = createRow({
    view() {
      setText($("#jobs-status"), "");
      openViewer(getJob());
    },
    cancel: () => sendRequest("POST", `jobs/${jobId}/cancel`).finally(refreshJobs),
    async delete() {
      if (!confirm(`Delete ${formatJobName(getJob())} and its masks from the server?`)) return;
      await sendRequest("DELETE", `jobs/${jobId}`).catch((error) => {
        if (error.status !== 404) throw error;
      });
      if (jobId === getOpenJobId()) closeViewer();
      await refreshJobs();
    },
  });
  row.dataset.jobId = jobId;
  return row;
}

function getRowStatus(job) {
  const { status, progress, error, video, finished_at, expires_at } = job;
  if (!isTerminal(job)) {
    const fraction = progress.frames_total && progress.frames_done / progress.frames_total;
    return { text: formatProgress(job), fraction, actions: ["cancel"] };
  }
  if (status !== "succeeded") {
    return { text: error ? formatSentence(error.detail) : "Cancelled", isFailed: !!error, actions: ["delete"] };
  }
  const parts = [formatCount(progress.frames_total, "frame"), `${video.width}×${video.height}`, formatDate(finished_at)];
  if (expires_at) parts.push(`kept until ${formatDate(expires_at)}`);
  return { text: parts.join(" · "), actions: ["view", "delete"] };
}

$("#older-jobs").onclick = () => {
  pageCount += 1;
  refreshJobs();
};
addEventListener("job-created", refreshJobs);
// Timers are throttled in a background tab.
addEventListener("visibilitychange", () => document.hidden || refreshJobs());
