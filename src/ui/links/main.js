// Corrects the volume links in Nomad's web UI, and leads to the volume map.

import { element } from "../shared/dom.js";
import { address, token } from "../shared/nomad.js";
import { allocationPlan } from "./allocation.js";
import { hostVolumePlan } from "./host-volume.js";
import { jobPlan } from "./job.js";
import { linksTo, section } from "./markup.js";
import { startParking } from "./parking.js";
import { anchor, show } from "./patches.js";
import { revealSignIn } from "./sign-in.js";
import { taskGroupPlan } from "./task-group.js";
import { Visit } from "./visit.js";

/** @typedef {import("./visit.js").Plan} Plan */

/**
 * @param {Element | null | undefined} host
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @returns {import("./patches.js").Patch[]}
 */
function mapLink(host, tag, attributes) {
  const href = address("/_enrich/");
  return host
    ? [{ host, key: href, build: () => element(tag, attributes, anchor("Volume map", href)), isFirst: tag !== "li" }]
    : [];
}

/** @type {Plan} */
function menuPlan() {
  const lists = [...document.querySelectorAll("aside.menu > .menu-list")];
  return mapLink(
    lists.find((list) => linksTo(list, "/ui/storage") || linksTo(list, "/ui/csi")),
    "li",
    {},
  );
}

/** @type {Plan} */
const storagePlan = () => mapLink(document.querySelector(".tabs.is-subnav ~ section.section"), "p", { class: "block" });

/**
 * @param {Visit} visit
 * @returns {Plan | null}
 */
function planForAddress(visit) {
  const [, , area, ...parts] = location.pathname.replace(/\/$/, "").split("/").map(decodeURIComponent);
  /** @type {(part: string) => [string, string]} */
  const withNamespace = (part) => {
    const at = part.lastIndexOf("@");
    const named = new URLSearchParams(location.search).get("namespace") ?? "default";
    return at < 0 ? [part, named] : [part.slice(0, at), part.slice(at + 1)];
  };
  if (area === "allocations" && [1, 2].includes(parts.length) && parts[1] !== "fs")
    return allocationPlan(visit, parts[0]);
  if (area === "storage" && parts.length === 3 && parts[1] === "dynamic")
    return hostVolumePlan(visit, ...withNamespace(parts[2]));
  if (["storage", "csi"].includes(area) && ["", "volumes"].includes(parts.join("/"))) return storagePlan;
  if (area === "jobs" && parts.length === 1 && parts[0] !== "run") return jobPlan(visit, ...withNamespace(parts[0]));
  // The job's own tabs have addresses of the same form, but no table of volumes.
  if (area === "jobs" && parts.length === 2 && section("Volume Requirements"))
    return taskGroupPlan(visit, ...withNamespace(parts[0]), parts[1]);
  return null;
}

/** @type {{ key: string, visit: Visit, plan: Plan | null }} */
let page = { key: "", visit: new Visit(update), plan: null };

/** @returns {void} */
function update() {
  try {
    // `nomad ui -authenticate` signs in after the page has loaded.
    const key = JSON.stringify([address(location.pathname), token()]);
    if (key !== page.key) {
      page.visit.end();
      page = { key, visit: new Visit(update), plan: null };
    }
    revealSignIn();
    page.plan ??= planForAddress(page.visit);
    show([...menuPlan(), ...(page.plan?.() ?? [])]);
  } catch {
    // An address or markup that we don't know: the page stays as Nomad drew it.
    show([]);
  }
  observer.takeRecords();
}

// Observers run before the browser paints, so the last page's names are never seen.
const observer = new MutationObserver(update);

// Chained proxies each add the tag, and two copies would hide each other's links.
if (!document.documentElement.dataset.enrichLoaded) {
  document.documentElement.dataset.enrichLoaded = "true";
  startParking();
  observer.observe(document.body, { childList: true, characterData: true, subtree: true, attributeFilter: ["href"] });
  addEventListener("popstate", update);
  // Another tab has signed in or out.
  addEventListener("storage", update);
  update();
}
