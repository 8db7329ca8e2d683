// What the map page's modules share: elements, addresses and reads.

/** @typedef {import("./api").Status} Status */

/** @type {Record<Status, string>} In the order shown. */
export const MEANINGS = {
  missing: "A job needs it or an allocation uses it, and it doesn't exist.",
  "in-use": "An allocation uses it, or Nomad still holds a claim on it.",
  idle: "It exists and a job wants it, but nothing uses it now.",
  unused: "It exists and no job wants it. That doesn't make its data disposable.",
  unknown: "This token can't tell, or the volume is not ready.",
};

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {...(Node | string)} children Strings become text, never markup.
 * @returns {HTMLElement}
 */
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

/**
 * @param {Status} status
 * @returns {HTMLElement}
 */
export const badge = (status) => element("span", { class: `badge ${status}` }, status);

/**
 * @param {string} path
 * @param {Record<string, string | null>} [parameters] Empty ones are left out.
 * @returns {string} The address in this page's region.
 */
export function address(path, parameters = {}) {
  const query = new URLSearchParams();
  const region = new URLSearchParams(location.search).get("region");
  Object.entries({ ...parameters, region }).forEach(([name, value]) => value && query.set(name, value));
  return query.size ? `${path}?${query}` : path;
}

/** @returns {string | null} The token that Nomad's UI holds. */
export const token = () => localStorage.getItem("nomadTokenSecret");

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} text
   */
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {Record<string, string | null>} [parameters]
 * @returns {Promise<unknown>}
 */
export async function read(path, parameters) {
  const secret = token();
  const response = await fetch(address(path, parameters), { headers: secret ? { "X-Nomad-Token": secret } : {} });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.json();
}

/**
 * @param {Record<string, string | null>} parameters
 * @returns {Promise<import("./api").VolumeMap>}
 */
export const readMap = (parameters) =>
  /** @type {Promise<import("./api").VolumeMap>} */ (read("/_enrich/v1/volumes", parameters));
