// Puts the UI's blocking queries aside while the proxy is away, since the UI gives up at its first
// error. Over HTTP/1 it also does so while the tab is hidden, or another page needs a connection.
//
// A query that is sent again with the same index misses no change, so the UI never notices.

import { hasFewConnections, roomChannel } from "../shared/connections.js";

/** A network error has the status 0. */
const OUTAGES = [0, 502, 503];
const RETRY_MS = 1000;

/** @typedef {{ start: () => void, stop: () => void }} Parkable */

/** @type {Set<Parkable>} */
const parkables = new Set();
let isParked = false;
let parkedUntil = 0;

/** @returns {void} */
function reviewParking() {
  const shouldPark = document.hidden || performance.now() < parkedUntil;
  if (shouldPark === isParked) return;
  isParked = shouldPark;
  parkables.forEach((query) => (isParked ? query.stop() : query.start()));
}

/**
 * @param {Parkable} query It has met an outage.
 * @returns {void}
 */
function retry(query) {
  const restart = () => {
    if (!parkables.has(query) || isParked) return;
    query.stop();
    query.start();
  };
  setTimeout(restart, RETRY_MS * (1 + Math.random()));
}

/**
 * @param {string} method
 * @param {string | URL} target
 * @returns {boolean}
 */
function isBlocking(method, target) {
  const url = new URL(target, location.href);
  const isRead = method.toUpperCase() === "GET" || url.pathname === "/v1/jobs/statuses";
  // The UI starts every list at index 1, which doesn't block, and which the page is waiting for.
  return (
    isRead &&
    url.origin === location.origin &&
    url.pathname !== "/v1/event/stream" &&
    Number(url.searchParams.get("index")) > 1
  );
}

/** @returns {void} */
function parkXhr() {
  window.XMLHttpRequest = class extends XMLHttpRequest {
    /** @type {(() => void)[] | null} What makes the same request again, if it is a blocking query. */
    #setUp = null;
    /** @type {Parkable | null} */
    #query = null;

    // These listeners come before the UI's own, so they can keep an event from those.
    constructor() {
      super();
      for (const type of ["readystatechange", "progress", "load", "error", "loadend"]) {
        this.addEventListener(type, (event) => {
          const query = this.#query;
          if (!query || !parkables.has(query) || this.readyState <= this.OPENED) return;
          if (OUTAGES.includes(this.status)) {
            event.stopImmediatePropagation();
            if (type === "loadend") retry(query);
          } else if (this.readyState === this.DONE) {
            parkables.delete(query);
          }
        });
      }
    }

    /**
     * @param {string} method
     * @param {string | URL} url
     * @param {[boolean?, (string | null)?, (string | null)?]} rest
     * @returns {void}
     */
    open(method, url, ...[isAsync = true, ...login]) {
      const open = () => super.open(method, url, isAsync, ...login);
      this.#setUp = isAsync && isBlocking(method, url) ? [open] : null;
      open();
    }

    /** @type {XMLHttpRequest["setRequestHeader"]} */
    setRequestHeader(name, value) {
      this.#setUp?.push(() => super.setRequestHeader(name, value));
      super.setRequestHeader(name, value);
    }

    /** @type {XMLHttpRequest["send"]} */
    send(body) {
      const setUp = this.#setUp;
      if (!setUp) return super.send(body);
      // Opening it again ends the request under way, and fires no event.
      const query = (this.#query = { start: () => super.send(body), stop: () => setUp.forEach((step) => step()) });
      parkables.add(query);

      if (!isParked) query.start();
    }

    /** @returns {void} */
    abort() {
      // Only a request that has been sent tells its listeners of the abort.
      if (this.#query && parkables.delete(this.#query) && (isParked || this.readyState === this.DONE)) {
        this.#query.stop();
        this.#query.start();
      }
      super.abort();
    }
  };
}

/** @returns {void} */
function parkFetch() {
  const nativeFetch = window.fetch;
  window.fetch = (target, options = {}) => {
    if (target instanceof Request || !isBlocking(options.method ?? "GET", target)) return nativeFetch(target, options);
    return new Promise((resolve, reject) => {
      let attempt = new AbortController();
      const query = {
        start() {
          const { signal } = (attempt = new AbortController());
          nativeFetch(target, { ...options, signal }).then(
            (response) =>
              OUTAGES.includes(response.status) ? retry(query) : parkables.delete(query) && resolve(response),
            () => signal.aborted || retry(query),
          );
        },
        stop: () => attempt.abort(),
      };
      options.signal?.throwIfAborted();
      options.signal?.addEventListener("abort", () => {
        parkables.delete(query);
        query.stop();
        reject(options.signal?.reason);
      });
      parkables.add(query);
      if (!isParked) query.start();
    });
  };
}

/** @returns {void} */
export function startParking() {
  parkXhr();
  parkFetch();
  if (!hasFewConnections()) return;
  document.addEventListener("visibilitychange", reviewParking);
  roomChannel.addEventListener("message", ({ data: milliseconds }) => {
    parkedUntil = Math.max(parkedUntil, performance.now() + milliseconds);
    setTimeout(reviewParking, milliseconds + 20);
    reviewParking();
  });
  reviewParking();
}
