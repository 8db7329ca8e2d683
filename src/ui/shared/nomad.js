// Builds addresses for the region being shown, and reads with the token that Nomad's UI holds.

import { makeRoomForRequest } from "./connections.js";

/** @typedef {Record<string, string | null>} Query Empty values are left out. */

export const TOKEN_KEY = "nomadTokenSecret";
const MAP_ENDPOINT = "/_enrich/v1/volumes";

/** A read that takes longer may be waiting for one of the browser's connections. */
const QUEUED_MS = 500;

/** @returns {string | null} */
export const token = () => localStorage.getItem(TOKEN_KEY);

/**
 * @param {string} path
 * @param {Query} [parameters]
 * @returns {string}
 */
export function address(path, parameters = {}) {
  const query = new URLSearchParams();
  const region = new URLSearchParams(location.search).get("region");
  Object.entries({ ...parameters, region }).forEach(([name, value]) => value && query.set(name, value));
  return query.size ? `${path}?${query}` : path;
}

/** @type {(id: string) => string} */
export const allocationPage = (id) => address(`/ui/allocations/${encodeURIComponent(id)}`);

/** @type {(id: string) => string} */
export const nodePage = (id) => address(`/ui/clients/${encodeURIComponent(id)}`);

/** @type {(row: import("../api").Row) => string} Names a row in the map's address. */
export const rowKey = (row) => [row.Type, row.Namespace, row.NodeID, row.VolumeName].join("/");

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} text
   */
  constructor(status, text) {
    super(text.trim());
    this.status = status;
  }
}

/** @type {(error: unknown, ...statuses: number[]) => boolean} */
export const hasStatus = (error, ...statuses) => error instanceof Refusal && statuses.includes(error.status);

/**
 * @param {string} path
 * @param {Query} [parameters]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<Response>} A success, or a 304.
 */
async function request(path, parameters, headers = {}) {
  const secret = token();
  const queued = setTimeout(makeRoomForRequest, QUEUED_MS);
  const response = await fetch(address(path, parameters), {
    // The answer depends on the token, which a cache would not notice.
    cache: "no-store",
    headers: secret ? { ...headers, "X-Nomad-Token": secret } : headers,
    signal: AbortSignal.timeout(90_000),
  })
    .catch((error) => {
      const cause = error.name === "TimeoutError" ? "has not answered for 90 seconds" : "cannot be reached";
      throw new Error(`The proxy at ${location.host} ${cause}. It may be restarting, or the network is down.`);
    })
    .finally(() => clearTimeout(queued));
  if (!response.ok && response.status !== 304) throw new Refusal(response.status, await response.text());
  return response;
}

/**
 * @template T
 * @param {string} path
 * @param {Query} [parameters]
 * @returns {Promise<T>}
 */
export const read = async (path, parameters) => (await request(path, parameters)).json();

/** @type {(parameters: Query) => Promise<import("../api").VolumeMap>} */
export const readMap = async (parameters) => {
  // Commands name this address, and a gateway in between may not tell the proxy that it has TLS.
  const scheme = { "X-Forwarded-Proto": location.protocol.slice(0, -1) };
  return (await request(MAP_ENDPOINT, parameters, scheme)).json();
};

/**
 * @param {Query} parameters
 * @returns {() => Promise<import("../api").VolumeMap>} It gives the same object for as long as the map is the same.
 */
export function mapPoller(parameters) {
  /** @type {import("../api").VolumeMap} */
  let map;
  // The proxy sends an ETag only if the request has If-None-Match.
  let tag = '"none"';
  return async () => {
    const response = await request(MAP_ENDPOINT, parameters, { "If-None-Match": tag });
    if (response.ok) map = await response.json();
    tag = response.headers.get("ETag") ?? '"none"';
    return map;
  };
}
