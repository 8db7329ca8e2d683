// Over HTTP/1 a browser opens six connections to a host, for all its tabs together, and Nomad's UI
// fills them with blocking queries. A page that needs one asks all tabs to pause theirs for a moment.

export const roomChannel = new BroadcastChannel("nomad-enrich-make-room");

/** A channel doesn't deliver to its own sender, and this tab has to make room too. */
const roomRequests = new BroadcastChannel(roomChannel.name);

/** @returns {boolean} */
export function hasFewConnections() {
  const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  return !/^h[23]/.test(navigation?.nextHopProtocol ?? "");
}

/** A page loads with many requests, one after the other. */
const PAGE_LOAD_MS = 3000;
/** A request that is already queued takes the first connection that comes free. */
const ONE_REQUEST_MS = 100;

/**
 * @param {number} milliseconds
 * @returns {void}
 */
function makeRoom(milliseconds) {
  if (hasFewConnections()) roomRequests.postMessage(milliseconds);
}

/** @returns {void} */
export const makeRoomForPage = () => makeRoom(PAGE_LOAD_MS);

/** @returns {void} It is so brief that the tabs lose nothing where the request was only slow. */
export const makeRoomForRequest = () => makeRoom(ONE_REQUEST_MS);
