// Keeps one value current while the page is visible. It asks again and again and holds no connection,
// because a browser has few.

import { hasStatus } from "./nomad.js";

/** So the page waits for an answer at most a tenth of the time. */
const REST_PER_WAIT = 9;
const LONGEST_REST_MS = 30_000;
/** A value is stale when the next one is this late. */
export const STALE_MS = 10_000;

/**
 * @typedef {object} FeedOptions
 * @property {number} shortestRest In milliseconds.
 * @property {() => void} onChange Also called when the value may have become stale.
 * @property {AbortSignal} signal Ends the feed.
 */

/** @template T */
export class Feed {
  /** @type {T | null} The last one that was read. */
  value = null;
  /** @type {unknown} Why the last try failed. */
  error = null;
  /** When the value was last known to be current. */
  checked = new Date();

  /** When it will ask again, or was to ask, in milliseconds since 1970. */
  #due = Date.now();
  #timer = 0;
  /** How long the last three reads took. Their median sets the rest, so one slow read doesn't. */
  #waits = [0, 0, 0];
  #isBusy = false;
  #read;
  #options;

  /**
   * @param {() => Promise<T>} read
   * @param {FeedOptions} options
   */
  constructor(read, options) {
    this.#read = read;
    this.#options = options;
    document.addEventListener("visibilitychange", () => this.#resume(), { signal: options.signal });
    this.#poll();
  }

  /** @returns {T | null} The value, unless it may be stale. */
  get current() {
    return this.error || Date.now() - this.#due >= STALE_MS ? null : this.value;
  }

  /** @returns {void} */
  #resume() {
    if (document.hidden || Date.now() < this.#due) return;
    this.#options.onChange();
    this.#poll();
  }

  /** @returns {Promise<void>} */
  async #poll() {
    const { shortestRest, onChange, signal } = this.#options;
    if (this.#isBusy || signal.aborted) return;
    this.#isBusy = true;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(onChange, STALE_MS);
    const start = Date.now();
    await this.#take();
    this.#isBusy = false;
    clearTimeout(this.#timer);
    if (signal.aborted) return;

    this.#waits = [...this.#waits.slice(1), Date.now() - start];
    const [, usualWait] = this.#waits.toSorted((a, b) => a - b);
    const rest = Math.min(Math.max(shortestRest, REST_PER_WAIT * usualWait), LONGEST_REST_MS);
    this.#due = Date.now() + rest;
    this.#timer = setTimeout(() => document.hidden || this.#poll(), rest);
    onChange();
  }

  /** @returns {Promise<void>} */
  async #take() {
    const asked = new Date();
    try {
      this.value = await this.#read();
      this.error = null;
      this.checked = asked;
    } catch (error) {
      this.error = error;
      // After a denial the old value is dropped, because the token may no longer see it.
      if (hasStatus(error, 400, 401, 403, 404)) this.value = null;
    }
  }
}
