// Keeps one map current. It asks again and again and holds no connection, because a browser has few.

import { MAP_ENDPOINT, address, hasStatus, request, token } from "../shared/nomad.js";

const POLL_MS = 2000;

export class Feed {
  /** @type {import("../api").VolumeMap | null} */
  map = null;
  /** @type {unknown} Why the last try failed. */
  error = null;
  /** When the map was last known to be current. */
  checked = new Date();

  /** The proxy tags its answer only for those who show a tag. */
  #tag = '"none"';
  #timer = 0;
  #isBusy = false;
  #isOver = false;
  #parameters;
  #onChange;

  /**
   * @param {import("../shared/nomad.js").Query} parameters
   * @param {() => void} onChange
   */
  constructor(parameters, onChange) {
    this.key = Feed.keyOf(parameters);
    this.#parameters = parameters;
    this.#onChange = onChange;
    this.poll();
  }

  /** @type {(parameters: import("../shared/nomad.js").Query) => string} A feed serves one question, asked with one token. */
  static keyOf = (parameters) => JSON.stringify([address("", parameters), token()]);

  /** @returns {void} */
  end() {
    this.#isOver = true;
    clearTimeout(this.#timer);
  }

  /** @returns {Promise<void>} */
  async poll() {
    if (this.#isBusy || this.#isOver) return;
    clearTimeout(this.#timer);
    this.#isBusy = true;
    try {
      const response = await request(MAP_ENDPOINT, this.#parameters, { "If-None-Match": this.#tag });
      if (response.ok) [this.map, this.#tag] = [await response.json(), response.headers.get("ETag") ?? '"none"'];
      [this.error, this.checked] = [null, new Date()];
    } catch (error) {
      this.error = error;
      // What the token may no longer read is not stale, but forbidden.
      if (hasStatus(error, 400, 401, 403, 404)) [this.map, this.#tag] = [null, '"none"'];
    }
    this.#isBusy = false;
    if (this.#isOver) return;
    this.#timer = setTimeout(() => document.hidden || this.poll(), POLL_MS);
    this.#onChange();
  }
}
