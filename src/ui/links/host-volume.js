// A dynamic host volume's page: the users that Nomad leaves out.

import { element } from "../shared/dom.js";
import { Refusal, allocationPage, mapPoller } from "../shared/nomad.js";
import { linksTo, section, textOf } from "./markup.js";
import { anchor } from "./patches.js";

/** @typedef {import("../api").User} User */

/**
 * @param {User[]} users
 * @returns {HTMLElement}
 */
function userTable(users) {
  const head = element(
    "tr",
    {},
    ...["ID", "Name", "Status", "Job", "Mounted at"].map((name) => element("th", {}, name)),
  );
  const rows = users.map((user) => {
    const mounts = user.Mounts.map((mount) => mount.Destination).join(", ");
    const values = [
      anchor(user.ID.slice(0, 8), allocationPage(user.ID)),
      user.Name,
      user.ClientStatus,
      user.JobID,
      mounts,
    ];
    return element("tr", {}, ...values.map((value) => element("td", {}, value)));
  });
  return element("table", { class: "table" }, element("thead", {}, head), element("tbody", {}, ...rows));
}

/**
 * @param {import("./visit.js").Visit} visit
 * @param {string} id
 * @param {string} namespace
 * @returns {import("./visit.js").Plan}
 */
export function hostVolumePlan(visit, id, namespace) {
  const poll = mapPoller({ namespace, volume: id });
  const users = visit.follow(async () => {
    const row = (await poll()).Volumes.find((row) => row.VolumeID === id);
    if (row?.Status === "unknown") throw new Refusal(502, row.Doubt ?? "");
    return row?.Allocations ?? [];
  });

  /** @type {(child: ChildNode) => boolean} */
  const hides = (child) => child instanceof Element && child.matches(".empty-message");
  return () => {
    const host = section("Allocations");
    if (!host || !textOf(document.querySelector(".inline-definitions")).includes(id)) return [];
    const known = users.current;
    if (!known) {
      // Nomad's "No Allocations" may be wrong, so it stays hidden.
      const text = users.error
        ? "It could not be checked whether an allocation uses this volume."
        : "Looking for allocations that use this volume…";
      return [...host.children].some(hides) ? [{ host, key: text, build: () => element("p", {}, text), hides }] : [];
    }
    const unlisted = known.filter((user) => !linksTo(host, `/ui/allocations/${user.ID}`));
    return unlisted.length ? [{ host, key: JSON.stringify(unlisted), build: () => userTable(unlisted), hides }] : [];
  };
}
