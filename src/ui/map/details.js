// Describes one volume, for its panel.

import { element } from "../shared/dom.js";
import { address, allocationPage, rowKey } from "../shared/nomad.js";
import { MEANINGS, badge, nodeLabel, notice } from "./widgets.js";

/**
 * @typedef {import("../api").Row} Row
 * @typedef {import("../api").VolumeMap} VolumeMap
 */

/** @type {[Intl.RelativeTimeFormatUnit, number][]} With their lengths in minutes. */
const AGE_UNITS = [
  ["day", 1440],
  ["hour", 60],
];

/**
 * @param {string} time
 * @returns {string} With how long ago that was.
 */
function dated(time) {
  const minutes = Math.max(0, (Date.now() - Date.parse(time)) / 60_000);
  const [unit, length] = AGE_UNITS.find(([, length]) => minutes >= length) ?? ["minute", 1];
  const age = new Intl.RelativeTimeFormat("en").format(-Math.floor(minutes / length), unit);
  return `${new Date(time).toLocaleString()} (${age})`;
}

/** @type {(text: string, href: string) => HTMLElement} */
const link = (text, href) => element("a", { href }, text);

/** @type {(job: { JobID: string, Namespace: string, TaskGroup: string }) => HTMLElement} */
const jobItem = ({ JobID, Namespace, TaskGroup }) =>
  element(
    "li",
    {},
    link(JobID, address(`/ui/jobs/${encodeURIComponent(JobID)}@${encodeURIComponent(Namespace)}`)),
    `, group ${TaskGroup}, in ${Namespace}`,
  );

/**
 * @param {[string, Node | string | null | undefined][]} pairs Those without a value are left out.
 * @returns {HTMLElement}
 */
function facts(pairs) {
  return element(
    "dl",
    {},
    ...pairs.flatMap(([name, value]) => (value ? [element("dt", {}, name), element("dd", {}, value)] : [])),
  );
}

/**
 * @param {string} title
 * @param {HTMLElement[]} items
 * @param {string} [whenEmpty] Without it, an empty listing is left out.
 * @returns {HTMLElement[]}
 */
function listing(title, items, whenEmpty) {
  const list = element("ul", {});
  items.forEach((item) => list.append(item));
  if (items.length) return [element("h3", {}, title), list];
  return whenEmpty ? [element("h3", {}, title), element("p", { class: "quiet" }, whenEmpty)] : [];
}

/**
 * @param {import("../api").User} user
 * @returns {HTMLElement}
 */
function userItem(user) {
  const mounts = user.Mounts.map(({ Task, Destination, ReadOnly }) =>
    element(
      "small",
      {},
      element("code", {}, Destination),
      ` in task ${Task}, ${ReadOnly ? "read-only" : "read-write"}`,
    ),
  );
  const node = user.NodeName ?? user.NodeID.slice(0, 8);
  const text = ` ${user.ID.slice(0, 8)}, ${user.ClientStatus} on ${node}, as ${user.Alias}`;
  return element("li", {}, link(user.Name, allocationPage(user.ID)), text, ...mounts);
}

/**
 * @param {Row} copy
 * @param {Row} shown
 * @returns {HTMLElement}
 */
function copyItem(copy, shown) {
  const label = `On node ${nodeLabel(copy)}`;
  const query = new URLSearchParams(location.search);
  query.set("open", rowKey(copy));
  const name = rowKey(copy) === rowKey(shown) ? `${label} (this one)` : link(label, `?${query}`);
  const [user] = copy.Allocations;
  const last = copy.LastUser && `Last used by ${copy.LastUser.Name}, until ${dated(copy.LastUser.EndedAt)}`;
  const use = user ? `In use by ${user.Name}` : (last ?? "Its last user is not known");
  const made = copy.CreatedAt ? [element("small", {}, `Made ${dated(copy.CreatedAt)}`)] : [];
  return element("li", {}, name, ...made, element("small", {}, use));
}

/**
 * @param {Row} row
 * @param {VolumeMap} map It holds every volume of the row's name.
 * @returns {HTMLElement[]}
 */
export function describe(row, map) {
  /** @type {(other: Row) => boolean} */
  const isCopy = (other) =>
    other.VolumeName === row.VolumeName &&
    other.Namespace === row.Namespace &&
    other.Problems.some(({ Code }) => Code === "duplicate");
  const copies = isCopy(row) ? map.Volumes.filter(isCopy) : [];
  const hostKind =
    row.VolumeID || row.Problems.some(({ Code }) => Code === "forgotten")
      ? "Dynamic host volume"
      : row.NodeID
        ? "Static host volume"
        : "Host volume";
  const nothing = row.Doubt ? "None that this token can see." : "None.";
  const last = row.LastUser
    ? [
        element(
          "li",
          {},
          link(row.LastUser.Name, allocationPage(row.LastUser.ID)),
          `, until ${dated(row.LastUser.EndedAt)}`,
        ),
      ]
    : [];
  return [
    element("p", {}, badge(row.Status), ` ${MEANINGS[row.Status]} ${row.Doubt ?? ""}`),
    ...row.Problems.map(({ Code, Message }) => notice("error", Code, Message)),
    ...(row.Hint ? [notice("warning", "Hint", row.Hint)] : []),
    ...(row.KeptBecause ? [notice("info", "Why it is kept", row.KeptBecause)] : []),
    facts([
      ["Type", row.Type === "csi" ? "CSI volume" : hostKind],
      ["Namespace", row.Namespace],
      ["ID", row.VolumeID],
      ["Name", row.Name],
      ["External ID", row.ExternalID],
      ["Node", row.NodeUIPath ? link(nodeLabel(row), row.NodeUIPath) : nodeLabel(row)],
      ["Host path", row.HostPath && element("code", {}, row.HostPath)],
      [
        "Capacity",
        row.CapacityBytes
          ? `${(row.CapacityBytes / 2 ** 30).toLocaleString(undefined, { maximumSignificantDigits: 4 })} GiB`
          : null,
      ],
      ["Made", row.CreatedAt && dated(row.CreatedAt)],
      ["Page", row.UIPath && link("Open in Nomad", row.UIPath)],
    ]),
    ...listing(
      "Copies",
      copies.map((copy) => copyItem(copy, row)),
    ),
    ...listing("Used by", row.Allocations.map(userItem), nothing),
    ...listing("Last used by", last),
    ...listing("Wanted by", row.WantedBy.map(jobItem), nothing),
    ...listing("Left by", row.LeftBy ? [jobItem(row.LeftBy)] : []),
    ...(row.CSI
      ? [
          element("h3", {}, "CSI details"),
          facts([
            ["Plugin", row.CSI.PluginID],
            ["Schedulable", row.CSI.Schedulable ? "yes" : "no"],
            ...Object.entries(row.CSI.Context),
          ]),
        ]
      : []),
    ...(row.Command
      ? [
          element("h3", {}, row.Status === "missing" ? "Create it" : "Remove it"),
          element("pre", {}, row.Command),
          element("button", { class: "copy" }, "Copy"),
          element("span", { class: "quiet", role: "status" }),
        ]
      : []),
  ];
}
