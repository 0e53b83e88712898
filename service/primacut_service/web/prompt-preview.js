// Fetches the mask that one frame's prompts give. One request runs at a time; the latest one wins.

import { sendRequest } from "./api.js";
import { decodeLabels } from "./renderer.js";

const MAX_CACHED_MASK_COUNT = 64;

export class PromptPreviewer {
  #labelsByRequest = new Map();
  #queue = Promise.resolve();
  #latestKey;
  #url;
  #signal;

  constructor(jobId, signal) {
    this.#url = `jobs/${jobId}/prompt-preview`;
    this.#signal = signal;
  }

  /** The labels of a request body that has been fetched, so that undo and seeking need no request. */
  getCachedLabels(body) {
    return this.#labelsByRequest.get(JSON.stringify(body));
  }

  /** Fetches into the cache, unless a later call supersedes this one before its turn. */
  fetchLabels(body) {
    const key = (this.#latestKey = JSON.stringify(body));
    const request = this.#queue.then(async () => {
      if (key !== this.#latestKey || this.#labelsByRequest.has(key)) return;
      const png = await sendRequest("POST", this.#url, { body, signal: this.#signal });
      this.#labelsByRequest.set(key, await decodeLabels(png));
      const [oldestKey] = this.#labelsByRequest.keys();
      if (this.#labelsByRequest.size > MAX_CACHED_MASK_COUNT) this.#labelsByRequest.delete(oldestKey);
    });
    this.#queue = request.catch(() => {});
    return request;
  }
}
