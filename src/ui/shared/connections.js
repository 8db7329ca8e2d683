// Over HTTP/1 a browser opens six connections to a host, for all its tabs together, and Nomad's UI
// fills them with blocking queries. Whoever needs one asks the tabs to put theirs aside for a moment.

export const roomChannel = new BroadcastChannel("nomad-enrich-make-room");

/** A channel doesn't deliver to its own sender, and this tab has to make room too. */
const roomRequests = new BroadcastChannel(roomChannel.name);

/** @returns {boolean} */
export function hasFewConnections() {
  const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  return !/^h[23]/.test(navigation?.nextHopProtocol ?? "");
}

/** @returns {void} */
export function makeRoom() {
  if (hasFewConnections()) roomRequests.postMessage(null);
}
