// The volume map's page.

import { makeRoomForPage } from "../shared/connections.js";
import { element } from "../shared/dom.js";
import { Feed, STALE_MS } from "../shared/feed.js";
import { address, hasStatus, mapPoller, read, token } from "../shared/nomad.js";
import { forgetDrainChecks, startDrainChecks } from "./drain.js";
import { addOptions, closePanel, control, filter, go, openKey, startFilters } from "./filters.js";
import { byNamespace, byNode } from "./lines.js";
import { clearBoxes, drawBoxes, startList } from "./list.js";
import { drawPanel, startPanel } from "./panel.js";
import { matches } from "./search.js";
import { refusalNotice, startSignIn } from "./sign-in.js";
import { MEANINGS, byId, notice, refill } from "./widgets.js";

/**
 * @typedef {import("../api").Row} Row
 * @typedef {import("../api").VolumeMap} VolumeMap
 */

const TOTALS = { ...MEANINGS, problems: "Something keeps it from serving, whatever its status." };
const POLL_MS = 2000;

/** @type {Feed<VolumeMap> | null} */
let feed = null;
/** A feed serves one question, asked with one token. */
let feedKey = "";
let feedEnding = new AbortController();
/** @type {string[]} Those in which the token may do anything. */
let namespaces = [];
/** @type {{ map: VolumeMap | null, query: string, found: Row[], shown: number }} What the list shows. */
let listed = { map: null, query: "", found: [], shown: 0 };

/** @type {(row: Row, total: string) => boolean} */
const countsAs = (row, total) => (total === "problems" ? row.Problems.length > 0 : row.Status === total);

/**
 * @param {VolumeMap | null} map
 * @returns {void}
 */
function drawList(map) {
  const [search, status, job, isByNode] = [
    filter("search").toLowerCase(),
    filter("status"),
    filter("job"),
    filter("view") === "nodes",
  ];
  const query = JSON.stringify([search, status]);
  if (map === listed.map && query === listed.query) return;
  const found = map?.Volumes.filter((row) => matches(row, search)) ?? [];
  const shown = new Set(found.filter((row) => !status || countsAs(row, status)));
  listed = { map, query, found, shown: shown.size };
  if (!map) return clearBoxes();

  const isUnthinned = !map.Warnings.length && !filter("node");
  // The job filter keeps every index only of that job's own per_alloc sources.
  /** @type {(row: Row) => boolean} */
  const isPerAlloc = (row) =>
    [...row.WantedBy.filter((want) => want.Index !== null), ...(row.LeftBy ? [row.LeftBy] : [])].some(
      (each) => !job || each.JobID === job,
    );
  const boxes = isByNode ? byNode(map) : byNamespace(map.Volumes);
  const showsEmptyBoxes = isByNode && !search && !status && !job;
  drawBoxes(boxes, {
    map,
    showsEmptyBoxes,
    isShown: (row) => shown.has(row),
    isWhole: ({ rows }) => isUnthinned && rows.some(isPerAlloc),
  });
  addOptions(
    byId("jobs"),
    map.Volumes.flatMap((row) => row.WantedBy.map((want) => want.JobID)),
  );
  addOptions(
    byId("nodes"),
    map.Volumes.flatMap((row) => row.NodeName ?? row.NodeID ?? []),
  );
}

/** @returns {void} */
function drawTotals() {
  for (const [position, total] of Object.keys(TOTALS).entries()) {
    const [button, count] = [
      byId("totals").children[position],
      listed.found.filter((row) => countsAs(row, total)).length,
    ];
    button.className = `total ${count ? total : ""}`;
    button.setAttribute("aria-pressed", `${filter("status") === total}`);
    const isCounted = listed.map && !(total === "missing" && filter("view") === "nodes");
    button.children[0].textContent = isCounted ? `${count}` : "–";
  }
}

/**
 * @param {Feed<VolumeMap>} feed
 * @returns {HTMLElement[]}
 */
function notices({ value: map, current, error, checked }) {
  const cause = error instanceof Error ? error.message : "It is taking long to load.";
  if (hasStatus(error, 401, 403)) return [refusalNotice(cause, draw)];
  if (!map) return [error ? notice("error", "The map could not be loaded", cause) : notice("info", "Loading…")];

  const all = [];
  const staleness = `This map is stale: it is from ${checked.toLocaleTimeString()}`;
  if (!current) all.push(notice("error", staleness, cause));
  else if (Date.now() - checked.getTime() > POLL_MS + STALE_MS)
    all.push(notice("warning", staleness, "Nomad has been slow to answer, so the page asks less often."));
  if (filter("view") === "nodes")
    all.push(
      notice(
        "info",
        "Host volumes only",
        "Missing and CSI volumes have no node, so this view and its totals leave them out.",
      ),
    );
  const warnings = map.Warnings.filter(({ Code }) => Code !== "no-match");
  if (warnings.length)
    all.push(
      notice(
        "warning",
        "Parts of the map are unknown",
        element("ul", {}, ...warnings.map(({ Message }) => element("li", {}, Message))),
      ),
    );
  if (map.NamespacesMayBeHidden && namespaces.length) {
    all.push(
      notice(
        "info",
        `This token sees ${namespaces.length === 1 ? "one namespace" : "these namespaces"}: ${namespaces.join(", ")}`,
        "Others may be hidden from it, and a job in one could use a host volume. A policy such as config/map-policy.hcl settles that.",
      ),
    );
  }
  if (!listed.shown) {
    const isFiltered = ["job", "node", "status", "search"].some(filter);
    const unfiltered = warnings.length
      ? "None that this token can see."
      : filter("view")
        ? "No node has a host volume."
        : "No volume exists here, and no job needs one.";
    all.push(notice("info", "No volumes", isFiltered ? "No volume matches these filters." : unfiltered));
  }
  return all;
}

/** @returns {void} Both change with time alone. */
function drawAgeAndNotices() {
  const seconds = feed?.value ? Math.round((Date.now() - feed.checked.getTime()) / 1000) : null;
  byId("age").textContent = seconds === null ? "" : `${seconds} s old`;
  refill(byId("notices"), feed ? notices(feed) : []);
}

/** @returns {void} */
function draw() {
  drawList(feed?.value ?? null);
  drawTotals();
  drawAgeAndNotices();
  if (hasStatus(feed?.error, 401, 403)) byId("sign-in").hidden = false;
  drawPanel(openKey(), feed?.value ?? null, draw);
}

/** @type {string | null | undefined} */
let lastToken;

/** @returns {void} Brings the page in line with the address and the token. */
function sync() {
  const isByNode = filter("view") === "nodes";
  // A drain concerns every namespace.
  control("namespace").disabled = isByNode;
  /** @type {import("../shared/nomad.js").Query} */
  const parameters = isByNode
    ? { drain: filter("node") || "*", job: filter("job") }
    : { namespace: filter("namespace"), job: filter("job"), node: filter("node") };
  const key = JSON.stringify([address("", parameters), token()]);
  if (!feed || key !== feedKey) {
    feedEnding.abort();
    feedEnding = new AbortController();
    feed = new Feed(mapPoller(parameters), { shortestRest: POLL_MS, onChange: draw, signal: feedEnding.signal });
    feedKey = key;
  }
  if (lastToken !== token()) followToken();
  draw();
}

/** @returns {Promise<void>} */
async function followToken() {
  const secret = (lastToken = token());
  namespaces = [];
  forgetDrainChecks();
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
startDrainChecks(() => {
  listed.map = null;
  draw();
});
// A first click opens or closes something, so a double click's second would land on whatever is there by then.
addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), true);
// A link to Nomad's UI needs connections that other tabs may hold.
addEventListener("click", (event) => /** @type {Element} */ (event.target).closest("a") && makeRoomForPage());
document.addEventListener("visibilitychange", () => document.hidden || sync());
// The browser may keep the page for Back, and by then someone else may be signed in.
addEventListener("pagehide", () => {
  feedEnding.abort();
  feed = null;
  draw();
});
addEventListener("pageshow", sync);
setInterval(drawAgeAndNotices, 1000);
sync();
