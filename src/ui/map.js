// The volume map's page. Its filters live in the address.

import { showDetails } from "./map-details.js";
import { MEANINGS, Refusal, address, element, read, readMap, token } from "./map-dom.js";
import { sections, toLines } from "./map-list.js";

/**
 * @typedef {import("./api").Row} Row
 * @typedef {import("./api").VolumeMap} VolumeMap
 */

/** The proxy applies the first three, and this page the others. */
const FILTERS = ["namespace", "job", "node", "status", "search"];

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const form = /** @type {HTMLFormElement} */ (byId("filters"));
const dialog = /** @type {HTMLDialogElement} */ (byId("details"));

/** @type {(name: string) => HTMLInputElement | HTMLSelectElement} */
const control = (name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));

/** @type {(name: string) => string} */
const filter = (name) => new URLSearchParams(location.search).get(name)?.trim() || (name === "namespace" ? "*" : "");

/** @type {{ query: string, map: VolumeMap | null }} The latest request, and its answer once it is there. */
let loaded = { query: "", map: null };

/** @type {Row[]} The rows last drawn. A new answer never shares one with the old. */
let drawn = [];

/**
 * @param {Element} parent
 * @param {Iterable<string>} values
 * @returns {void}
 */
function addOptions(parent, values) {
  const known = new Set([...parent.querySelectorAll("option")].map((option) => option.value));
  [...new Set(values)].filter((value) => !known.has(value)).sort().forEach((value) => parent.append(new Option(value, value)));
}

/**
 * @param {"info" | "warning" | "error"} kind
 * @param {string} title
 * @param {...(Node | string)} text
 * @returns {HTMLElement}
 */
const notice = (kind, title, ...text) => element("div", { class: `notice ${kind}` }, element("strong", {}, title), ...text);

/**
 * @param {unknown} error
 * @returns {HTMLElement}
 */
function failure(error) {
  const message = error instanceof Error ? error.message : String(error);
  if (!(error instanceof Refusal) || ![401, 403].includes(error.status)) {
    return notice("error", "The map could not be loaded", message);
  }
  const signIn = element("a", { href: address("/ui/settings/tokens") }, "Sign in to Nomad's UI");
  return token()
    ? notice("error", "This token may not read the map", `${message.trim()}. `, signIn, " with another one.")
    : notice("info", "You are not signed in", signIn, " at this address, then come back. This page uses the same token.");
}

/**
 * @param {Row[]} rows
 * @returns {void}
 */
function showTotals(rows) {
  const focused = [...byId("totals").children].findIndex((button) => button === document.activeElement);
  const buttons = Object.entries(MEANINGS).map(([status, title]) => {
    const count = rows.filter((row) => row.Status === status).length;
    const isChosen = filter("status") === status;
    const attributes = { class: `total ${count ? status : ""}`, title, "aria-pressed": `${isChosen}` };
    const button = element("button", attributes, element("b", {}, `${count}`), ` ${status}`);
    button.addEventListener("click", () => go("status", isChosen ? "" : status));
    return button;
  });
  byId("totals").replaceChildren(...buttons);
  buttons[focused]?.focus();
}

/**
 * @param {VolumeMap} map
 * @returns {void}
 */
function draw({ Volumes, Warnings, NamespacesMayBeHidden }) {
  const [search, status] = [filter("search").toLowerCase(), filter("status")];
  /** @type {(row: Row) => (string | null)[]} */
  const names = (row) => [
    row.VolumeName,
    row.VolumeID,
    ...row.WantedBy.map((want) => want.JobID),
    ...row.Allocations.flatMap((user) => [user.Name, user.ID]),
  ];
  const found = Volumes.filter((row) => names(row).some((name) => name?.toLowerCase().includes(search)));
  const shown = found.filter((row) => !status || row.Status === status);
  showTotals(found);

  const notices = [];
  if (Warnings.length) {
    const list = element("ul", {}, ...Warnings.map((warning) => element("li", {}, warning.Message)));
    notices.push(notice("warning", "Parts of the map are unknown", list));
  }
  if (NamespacesMayBeHidden && shown.some((row) => row.Type === "host" && ["idle", "unused"].includes(row.Status))) {
    notices.push(notice("info", "Namespaces may be hidden from this token", "A job in one could use an idle or unused host volume."));
  }
  if (!shown.length) {
    const isFiltered = FILTERS.slice(1).some(filter);
    const advice = isFiltered ? "No volume matches these filters." : "No volume exists here, and no job needs one.";
    notices.push(notice("info", "No volumes", Warnings.length && !isFiltered ? "None that this token can see." : advice));
  }
  byId("notices").replaceChildren(...notices);
  // A search's first letters often match every row, and thousands are slow to draw.
  if (shown.length === drawn.length && shown.every((row, position) => row === drawn[position])) return;
  drawn = shown;
  const isComplete = shown.length === Volumes.length && !filter("node") && !Warnings.length;
  byId("volumes").replaceChildren(...sections(toLines(shown), isComplete, (row) => showDetails(dialog, row, filter("namespace"))));
}

/**
 * Brings the page in line with the address.
 * @param {boolean} [reload] Ask again even if the proxy's filters are the same.
 * @returns {Promise<void>}
 */
async function update(reload = false) {
  addOptions(control("namespace"), [filter("namespace")]);
  FILTERS.filter((name) => control(name).value.trim() !== filter(name)).forEach((name) => (control(name).value = filter(name)));
  const parameters = Object.fromEntries(FILTERS.slice(0, 3).map((name) => [name, filter(name)]));
  const query = JSON.stringify(parameters);
  if (reload || query !== loaded.query) {
    const request = (loaded = { query, map: /** @type {VolumeMap | null} */ (null) });
    byId("notices").replaceChildren(notice("info", "Loading…"));
    byId("volumes").replaceChildren();
    try {
      request.map = await readMap(parameters);
      addOptions(byId("jobs"), request.map.Volumes.flatMap((row) => row.WantedBy.map((want) => want.JobID)));
      addOptions(byId("nodes"), request.map.Volumes.flatMap((row) => row.NodeID ?? []));
    } catch (error) {
      if (request !== loaded) return;
      byId("totals").replaceChildren();
      byId("notices").replaceChildren(failure(error));
    }
  }
  if (loaded.map) draw(loaded.map);
}

/**
 * @param {string} name
 * @param {string} value
 * @returns {void}
 */
function go(name, value) {
  if (value.trim() === filter(name)) return;
  const target = address("/_enrich/", { ...Object.fromEntries(FILTERS.map((name) => [name, filter(name)])), [name]: value });
  // Back should not go through a search letter by letter.
  history[name === "search" ? "replaceState" : "pushState"](null, "", target);
  update();
}

byId("home").setAttribute("href", address("/ui/"));
control("namespace").append(new Option("All", "*"));
control("status").append(new Option("All", ""), ...Object.keys(MEANINGS).map((status) => new Option(status)));
for (const name of FILTERS) {
  control(name).addEventListener(name === "search" ? "input" : "change", () => go(name, control(name).value));
}
form.addEventListener("submit", (event) => {
  event.preventDefault();
  update(true);
});
dialog.addEventListener("click", (event) => event.target === dialog && event.offsetX < 0 && dialog.close());
addEventListener("popstate", () => update());
update();
read("/v1/namespaces").then(
  (list) => addOptions(control("namespace"), /** @type {{ Name: string }[]} */ (list).map(({ Name }) => Name)),
  // The map's own request explains what is wrong.
  () => {},
);
