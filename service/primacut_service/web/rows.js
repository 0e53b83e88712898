// A row in the list of uploads or jobs.

import { $, reportErrors, setText } from "./dom.js";

/** `handlers` has a click handler for each `data-action` that the row uses. */
export function createRow(handlers) {
  const row = $("#row-template").content.firstElementChild.cloneNode(true);
  for (const [action, handler] of Object.entries(handlers)) {
    const handleClick = reportErrors($(".error", row), handler);
    // The second click of a double click could land on a button that has just taken this position.
    $(`[data-action=${action}]`, row).onclick = (event) => event.detail > 1 || handleClick(event);
  }
  return row;
}

export function setRowTitle(row, { name, options, warnings = "" }) {
  setText($(".name", row), name);
  setText($(".options", row), options);
  setText($(".warning-count", row), warnings);
  $("progress", row).ariaLabel = `Progress of ${name}`;
  for (const button of row.querySelectorAll("button")) button.ariaLabel = `${button.textContent} ${name}`;
}

/** `fraction` is from 0 to 1. Null or 0 shows an indeterminate progress bar, and undefined none. */
export function setRowStatus(row, { text, fraction, isFailed = false, actions }) {
  const progressBar = $("progress", row);
  setText($(".status", row), text);
  row.classList.toggle("failed", isFailed);
  progressBar.hidden = fraction === undefined;
  if (fraction) progressBar.value = fraction;
  else progressBar.removeAttribute("value");
  for (const button of row.querySelectorAll("button")) {
    const isHidden = !actions.includes(button.dataset.action);
    if (isHidden && button === document.activeElement) row.focus({ preventScroll: true });
    button.hidden = isHidden;
  }
}

/** Moves the focus to a neighbor if the row has it. */
export function removeRow(row) {
  if (row.contains(document.activeElement)) {
    (row.nextElementSibling ?? row.previousElementSibling ?? $("#jobs-title")).focus({ preventScroll: true });
  }
  row.remove();
}
