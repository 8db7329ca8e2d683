// Adds to Nomad's drawing. Ember's nodes are only ever hidden, never moved or removed, so that
// Ember can go on updating them and everything can be undone.

import { makeRoomForPage } from "../shared/connections.js";
import { element } from "../shared/dom.js";
import { linksTo } from "./markup.js";

/**
 * @typedef {object} Patch
 * @property {Element} host Gains what `build` makes.
 * @property {string} key Changes whenever `build` would make something else.
 * @property {() => HTMLElement} build
 * @property {(child: ChildNode) => boolean} [hides] Picks the host's own children to hide.
 * @property {boolean} [isFirst] It goes in front of the host's own children.
 *
 * @typedef {{ text: string, reason: string, href?: string }} Mark
 * @typedef {{ name: string, href?: string | null, mark?: Mark | null }} Label
 */

/**
 * @param {MouseEvent} event
 * @param {string} href
 * @returns {void}
 */
function follow(event, href) {
  // The row around it is clickable too.
  event.stopPropagation();
  makeRoomForPage();
  if (!href.startsWith("/ui/") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  // To Ember this looks like Forward, so it moves within the app.
  event.preventDefault();
  // A UI with a storage section redirects the older form only while it loads.
  const path = linksTo(document.querySelector("aside.menu"), "/ui/storage")
    ? href.replace("/ui/csi/volumes/", "/ui/storage/volumes/csi/")
    : href;
  const state = { path, uuid: String(Math.random()) };
  history.pushState(state, "", path);
  dispatchEvent(new PopStateEvent("popstate", { state }));
}

/**
 * @param {string} name
 * @param {string} href
 * @returns {HTMLElement}
 */
export function anchor(name, href) {
  const made = element("a", { href }, name);
  made.addEventListener("click", (event) => follow(event, href));
  // A new tab needs a connection too.
  ["auxclick", "contextmenu"].forEach((type) => made.addEventListener(type, makeRoomForPage));
  return made;
}

/**
 * @param {Mark} mark
 * @returns {HTMLElement}
 */
function markTag({ text, reason, href }) {
  const tag = href ? anchor(text, href) : element("span", {}, text);
  return Object.assign(tag, { className: "tag is-danger", title: reason });
}

/**
 * @param {Element | undefined} host
 * @param {Label | undefined} label
 * @returns {Patch[]} The label in place of all that `host` shows, but for a bold prefix.
 */
export function relabel(host, label) {
  if (!host || !label) return [];
  const { name, href, mark } = label;
  const build = () => {
    const text = href ? anchor(name, href) : element("span", {}, name);
    return mark ? element("span", {}, text, " ", markTag(mark)) : text;
  };
  return [{ host, key: JSON.stringify(label), build, hides: (child) => child.nodeName !== "STRONG" }];
}

/** @type {Map<Element, { key: string, added: HTMLElement }>} */
const applied = new Map();
/** @type {WeakMap<Node, string>} The nodes that were hidden, and what a text node said. */
const blanked = new WeakMap();

/**
 * @param {Element} host
 * @returns {string} What Nomad itself has written there.
 */
export function originalText(host) {
  const own = [...host.childNodes].filter((child) => child !== applied.get(host)?.added && !(child instanceof Comment));
  return own
    .map((child) => child.textContent || blanked.get(child))
    .join("")
    .replace(/\s+/g, " ")
    .trim();
}

/**
 * @param {ChildNode} node
 * @param {boolean} isHidden
 * @returns {void}
 */
function setHidden(node, isHidden) {
  if (node instanceof HTMLElement) {
    blanked.set(node, "");
    node.style.display = isHidden ? "none" : "";
  } else if (node instanceof Text && isHidden && node.data.trim()) {
    blanked.set(node, node.data);
    node.data = "";
  } else if (node instanceof Text && !isHidden && !node.data) {
    node.data = blanked.get(node) ?? "";
  }
}

/**
 * Makes the DOM show these patches and no others.
 * @param {Patch[]} patches
 * @returns {void}
 */
export function show(patches) {
  for (const [host, { key, added }] of applied) {
    if (added.parentNode === host && patches.some((patch) => patch.host === host && patch.key === key)) continue;
    added.remove();
    host.childNodes.forEach((child) => blanked.has(child) && setHidden(child, false));
    applied.delete(host);
  }
  for (const { host, key, build, hides, isFirst } of patches) {
    const added = applied.get(host)?.added ?? host.insertBefore(build(), isFirst ? host.firstChild : null);
    added.dataset.enrich = "";
    applied.set(host, { key, added });
    [...host.childNodes]
      .filter((child) => child !== added && hides?.(child))
      .forEach((child) => setHidden(child, true));
  }
}
