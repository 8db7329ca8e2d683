// The volume map's page.

import { makeRoom } from "../shared/connections.js";
import { element } from "../shared/dom.js";
import { address, hasStatus, read, token } from "../shared/nomad.js";
import { Feed } from "./feed.js";
import { addOptions, closePanel, control, filter, go, openKey, startFilters } from "./filters.js";
import { byNamespace, byNode } from "./lines.js";
import { clearBoxes, drawBoxes, startList } from "./list.js";
import { drawPanel, startPanel } from "./panel.js";
import { refusalNotice, startSignIn } from "./sign-in.js";
import { MEANINGS, byId, notice, refill } from "./widgets.js";

/**
 * @typedef {import("../api").Row} Row
 * @typedef {import("../api").VolumeMap} VolumeMap
 */

const TOTALS = { ...MEANINGS, problems: "Something keeps it from serving, whatever its status." };
/** A map is stale when the next one is this late. */
const STALE_MS = 10_000;

/** @type {Feed | null} */
let feed = null;
/** @type {string[]} Those in which the token may do anything. */
let namespaces = [];
/** @type {{ map: VolumeMap | null, query: string, found: Row[], shown: number }} What the list shows. */
let listed = { map: null, query: "", found: [], shown: 0 };

/** @type {(row: Row, total: string) => boolean} */
const countsAs = (row, total) => (total === "problems" ? row.Problems.length > 0 : row.Status === total);

/** @type {(row: Row) => (string | null | undefined)[]} */
const namesOf = (row) => [
  ...[row.VolumeName, row.VolumeID, row.Name, row.ExternalID, row.NodeName, row.LeftBy?.JobID, row.LastUser?.JobID],
  ...row.WantedBy.map((want) => want.JobID),
  ...row.Allocations.flatMap((user) => [user.Name, user.ID, user.NodeName]),
];

/**
 * @param {VolumeMap | null} map
 * @returns {void}
 */
function drawList(map) {
  const [search, status, job, isByNode] = [filter("search").toLowerCase(), filter("status"), filter("job"), filter("view") === "nodes"];
  const query = JSON.stringify([search, status]);
  if (map === listed.map && query === listed.query) return;
  const found = map?.Volumes.filter((row) => namesOf(row).some((name) => name?.toLowerCase().includes(search))) ?? [];
  const shown = new Set(found.filter((row) => !status || countsAs(row, status)));
  listed = { map, query, found, shown: shown.size };
  if (!map) return clearBoxes();

  const isUnthinned = !map.Warnings.length && !filter("node");
  // The job filter keeps every index only of that job's own per_alloc sources.
  /** @type {(row: Row) => boolean} */
  const isPerAlloc = (row) => [...row.WantedBy.filter((want) => want.Index !== null), ...(row.LeftBy ? [row.LeftBy] : [])].some((each) => !job || each.JobID === job);
  const boxes = isByNode ? byNode(map.Volumes) : byNamespace(map.Volumes);
  drawBoxes(boxes, { map, isShown: (row) => shown.has(row), isWhole: ({ rows }) => isUnthinned && rows.some(isPerAlloc) });
  addOptions(byId("jobs"), map.Volumes.flatMap((row) => row.WantedBy.map((want) => want.JobID)));
  addOptions(byId("nodes"), map.Volumes.flatMap((row) => row.NodeName ?? row.NodeID ?? []));
}

/** @returns {void} */
function drawTotals() {
  for (const [position, total] of Object.keys(TOTALS).entries()) {
    const [button, count] = [byId("totals").children[position], listed.found.filter((row) => countsAs(row, total)).length];
    button.className = `total ${count ? total : ""}`;
    button.setAttribute("aria-pressed", `${filter("status") === total}`);
    button.children[0].textContent = listed.map ? `${count}` : "–";
  }
}

/**
 * @param {Feed} feed
 * @returns {HTMLElement[]}
 */
function notices({ map, error, checked, due }) {
  const cause = error instanceof Error ? error.message : "It is taking long to load.";
  if (hasStatus(error, 401, 403)) return [refusalNotice(cause, draw)];
  if (!map) return [error ? notice("error", "The map could not be loaded", cause) : notice("info", "Loading…")];

  const all = [];
  if (error || Date.now() - due > STALE_MS) all.push(notice("error", `This map is stale: it is from ${checked.toLocaleTimeString()}`, cause));
  const warnings = map.Warnings.filter(({ Code }) => Code !== "no-match");
  if (warnings.length) all.push(notice("warning", "Parts of the map are unknown", element("ul", {}, ...warnings.map(({ Message }) => element("li", {}, Message)))));
  if (map.NamespacesMayBeHidden && namespaces.length) {
    all.push(notice("info", `This token sees ${namespaces.length === 1 ? "one namespace" : "these namespaces"}: ${namespaces.join(", ")}`, "Others may be hidden from it."));
  }
  if (!listed.shown) {
    const isFiltered = ["job", "node", "status", "search"].some(filter);
    const unfiltered = warnings.length ? "None that this token can see." : filter("view") ? "No node has a host volume." : "No volume exists here, and no job needs one.";
    all.push(notice("info", "No volumes", isFiltered ? "No volume matches these filters." : unfiltered));
  }
  return all;
}

/** @returns {void} */
function drawAge() {
  const seconds = feed?.map ? Math.round((Date.now() - feed.checked.getTime()) / 1000) : null;
  byId("age").textContent = seconds === null ? "" : `${seconds} s old`;
}

/** @returns {void} */
function draw() {
  drawAge();
  drawList(feed?.map ?? null);
  drawTotals();
  refill(byId("notices"), feed ? notices(feed) : []);
  if (hasStatus(feed?.error, 401, 403)) byId("sign-in").hidden = false;
  drawPanel(openKey(), feed?.map ?? null, draw);
}

/** @type {string | null | undefined} */
let lastToken;

/** @returns {void} Brings the page in line with the address and the token. */
function sync() {
  const isByNode = filter("view") === "nodes";
  // A drain concerns every namespace.
  control("namespace").disabled = isByNode;
  /** @type {import("../shared/nomad.js").Query} */
  const parameters = isByNode ? { drain: filter("node") || "*", job: filter("job") } : { namespace: filter("namespace"), job: filter("job"), node: filter("node") };
  if (feed?.key !== Feed.keyOf(parameters)) {
    feed?.end();
    feed = new Feed(parameters, draw);
  }
  if (lastToken !== token()) followToken();
  draw();
}

/** @returns {Promise<void>} */
async function followToken() {
  const secret = (lastToken = token());
  namespaces = [];
  byId("sign-in").hidden = true;
  ["jobs", "nodes"].forEach((id) => byId(id).replaceChildren());
  control("namespace").replaceChildren(new Option("All", "*"));
  addOptions(control("namespace"), [filter("namespace")]);
  control("namespace").value = filter("namespace");
  /** @type {{ Name: string }[]} The map's own request explains a failure. */
  const list = await read("/v1/namespaces").catch(() => []);
  if (secret !== lastToken) return;
  namespaces = list.map(({ Name }) => Name);
  addOptions(control("namespace"), namespaces);
  draw();
}

byId("home").setAttribute("href", address("/ui/"));
for (const [total, title] of Object.entries(TOTALS)) {
  const button = element("button", { title }, element("b", {}), ` ${total}`);
  button.addEventListener("click", () => go({ status: filter("status") === total ? "" : total }));
  byId("totals").append(button);
  control("status").append(new Option(total));
}
startFilters(sync);
startSignIn(sync);
startList((key) => go({ open: key }, "open"));
startPanel(closePanel);
// A link to Nomad's UI needs connections that other tabs may hold.
addEventListener("click", (event) => /** @type {Element} */ (event.target).closest("a") && makeRoom());
document.addEventListener("visibilitychange", () => document.hidden || (sync(), feed?.resume()));
// The browser may keep the page for Back, and by then someone else may be signed in.
addEventListener("pagehide", () => {
  feed?.end();
  feed = null;
  draw();
});
addEventListener("pageshow", sync);
setInterval(() => document.hidden || draw(), STALE_MS / 2);
setInterval(drawAge, 1000);
sync();
