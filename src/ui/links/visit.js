// The state that is kept while one page of Nomad's UI is shown with one token.

import { Feed } from "../shared/feed.js";

/**
 * Looks at the DOM as it is now, and at what has been read so far.
 * @typedef {() => import("./patches.js").Patch[]} Plan
 */

const REFRESH_MS = 5000;

export class Visit {
  #ending = new AbortController();
  #redraw;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.#redraw = redraw;
  }

  /**
   * @template T
   * @param {() => Promise<T>} read
   * @returns {Feed<T>} It lasts until the visit ends.
   */
  follow(read) {
    return new Feed(read, { shortestRest: REFRESH_MS, onChange: this.#redraw, signal: this.#ending.signal });
  }

  /** @returns {void} */
  end() {
    this.#ending.abort();
  }
}
