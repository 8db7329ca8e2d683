// One stay on one page of Nomad's UI, with one token.

import { Refusal } from "../shared/nomad.js";

/** @typedef {() => import("./patches.js").Patch[]} Plan Looks at the DOM as it is now, and at what has been read so far. */

const RETRY_DELAYS_MS = [500, 1000, 2000, 4000, 8000];
const REFRESH_MS = 5000;

/** @type {(milliseconds: number) => Promise<void>} */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Visit {
  isOver = false;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.redraw = redraw;
  }

  /**
   * Redraws after each try. Nomad's refusal is final, and anything else is tried again a few times.
   * @param {() => Promise<unknown>} work
   * @returns {Promise<boolean>} Whether it succeeded.
   */
  async attempt(work) {
    for (const delay of [...RETRY_DELAYS_MS, null]) {
      try {
        await work();
        return true;
      } catch (error) {
        if (delay === null || (error instanceof Refusal && error.status < 500 && error.status !== 429)) break;
      } finally {
        this.redraw();
      }
      await sleep(delay);
      if (this.isOver) break;
    }
    return false;
  }

  /**
   * Does it again and again while the page is visible, until that fails for good.
   * @param {() => Promise<unknown>} work
   * @returns {Promise<void>}
   */
  async repeat(work) {
    while (!this.isOver && (document.hidden || (await this.attempt(work)))) await sleep(REFRESH_MS);
  }
}
