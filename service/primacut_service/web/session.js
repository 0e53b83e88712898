// Sign-in and sign-out, kept consistent across all tabs, since they share one cookie.

import { sendRequest, sendWithRetries, setOwner } from "./api.js";
import { $, reportErrors, setText } from "./dom.js";
import { refreshJobs, startJobList, stopJobList } from "./job-list.js";
import { clearUploads } from "./uploads.js";
import { resetViewer } from "./viewer.js";

const channel = new BroadcastChannel(`primacut:${location.pathname}`);
const errorElement = $("#session-error");
const keyInput = $("#sign-in").elements.key;

/** Shows the jobs of the cookie's owner, or else the sign-in form. */
export async function restoreSession() {
  clearOwnerState();
  let session = null;
  try {
    session = await sendWithRetries("GET", "session", { onRetry: (message) => setText(errorElement, message) });
  } catch (error) {
    if (error.status !== 401) throw error;
  }
  setText(errorElement, "");
  if (!session) return showSignIn();
  setOwner(session.owner);
  setText($("#owner"), session.owner);
  $("#sign-in").hidden = true;
  $("#account").hidden = !session.keyed;
  $("main").hidden = false;
  startJobList();
}

function clearOwnerState() {
  setOwner(null);
  clearUploads();
  resetViewer();
  stopJobList();
  setText($("#owner"), "");
  $("main").hidden = $("#account").hidden = true;
}

function showSignIn() {
  $("#sign-in").hidden = false;
  keyInput.focus();
}

$("#sign-in").onsubmit = reportErrors(errorElement, async ({ target: form }) => {
  // A header value must be ASCII, and no valid key has other characters.
  const headers = { Authorization: `Bearer ${keyInput.value.trim().replace(/[^!-~]/g, "?")}` };
  await sendRequest("POST", "session", { headers }).catch((error) => {
    throw error.status === 401 ? new Error("That key is not valid on this server.") : error;
  });
  form.reset();
  channel.postMessage("check-session");
  await restoreSession();
  $("#files").focus();
});

$("#sign-out").onclick = reportErrors(errorElement, async () => {
  // Uploads stop first, even if the request is slow or fails.
  channel.postMessage("clear-uploads");
  clearUploads();
  try {
    await sendRequest("DELETE", "session");
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error(`${error.message} You are still signed in.`);
  } finally {
    // Also on AbortError, which means that a poll got its 401 first.
    channel.postMessage("check-session");
  }
  clearOwnerState();
  showSignIn();
});

const handleSessionEnd = reportErrors(errorElement, async () => {
  await restoreSession();
  if ($("main").hidden) setText(errorElement, "Your session has ended. Sign in again.");
});
addEventListener("unauthorized", () => $("main").hidden || handleSessionEnd());

channel.onmessage = ({ data: message }) => {
  if (message === "clear-uploads") clearUploads();
  else if ($("main").hidden) reportErrors(errorElement, restoreSession)();
  // A signed-in tab keeps its state unless this poll gets a 401.
  else refreshJobs();
};
