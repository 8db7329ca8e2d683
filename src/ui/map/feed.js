// Keeps one map current. It asks again and again and holds no connection, because a browser has few.

import { MAP_ENDPOINT, address, hasStatus, request, token } from "../shared/nomad.js";

const SHORTEST_REST_MS = 2000;
/** So the page waits for a map at most a tenth of the time. */
const REST_PER_WAIT = 9;
/** A failure may have been slow without costing Nomad anything. */
const LONGEST_REST_AFTER_FAILURE_MS = 30_000;

export class Feed {
  /** @type {import("../api").VolumeMap | null} */
  map = null;
  /** @type {unknown} Why the last try failed. */
  error = null;
  /** When the map was last known to be current. */
  checked = new Date();
  /** When it will ask again, or began to ask, in milliseconds since 1970. */
  due = 0;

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
    this.#poll();
  }

  /** @type {(parameters: import("../shared/nomad.js").Query) => string} A feed serves one question, asked with one token. */
  static keyOf = (parameters) => JSON.stringify([address("", parameters), token()]);

  /** @returns {void} */
  end() {
    this.#isOver = true;
    clearTimeout(this.#timer);
  }

  /** @returns {void} A hidden page doesn't ask, so it catches up when it is shown. */
  resume() {
    if (Date.now() >= this.due) this.#poll();
  }

  /** @returns {Promise<void>} */
  async #poll() {
    if (this.#isBusy || this.#isOver) return;
    clearTimeout(this.#timer);
    this.#isBusy = true;
    const start = (this.due = Date.now());
    try {
      const response = await request(MAP_ENDPOINT, this.#parameters, { "If-None-Match": this.#tag });
      if (response.ok) this.map = await response.json();
      this.#tag = response.headers.get("ETag") ?? '"none"';
      [this.error, this.checked] = [null, new Date()];
    } catch (error) {
      this.error = error;
      // What the token may no longer read is not stale, but forbidden.
      if (hasStatus(error, 400, 401, 403, 404)) [this.map, this.#tag] = [null, '"none"'];
    }
    this.#isBusy = false;
    if (this.#isOver) return;
    const inProportion = Math.max(SHORTEST_REST_MS, REST_PER_WAIT * (Date.now() - start));
    const rest = this.error ? Math.min(inProportion, LONGEST_REST_AFTER_FAILURE_MS) : inProportion;
    this.due = Date.now() + rest;
    this.#timer = setTimeout(() => document.hidden || this.#poll(), rest);
    this.#onChange();
  }
}
