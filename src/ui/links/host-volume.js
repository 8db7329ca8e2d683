// A dynamic host volume's page: the users that Nomad leaves out.

import { element } from "../shared/dom.js";
import { Refusal, allocationPage, readMap } from "../shared/nomad.js";
import { linksTo, section, textOf } from "./markup.js";
import { anchor } from "./patches.js";

/** @typedef {import("../api").User} User */

/**
 * @param {User[]} users
 * @returns {HTMLElement}
 */
function userTable(users) {
  const head = element("tr", {}, ...["ID", "Name", "Status", "Job", "Mounted at"].map((name) => element("th", {}, name)));
  const rows = users.map((user) => {
    const mounts = user.Mounts.map((mount) => mount.Destination).join(", ");
    const values = [anchor(user.ID.slice(0, 8), allocationPage(user.ID)), user.Name, user.ClientStatus, user.JobID, mounts];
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
  /** @type {User[] | string} Until they are known, what to say in place of "No Allocations". */
  let users = "Looking for allocations that use this volume…";
  visit
    .attempt(async () => {
      const { Volumes, Warnings } = await readMap({ namespace, volume: id });
      const row = Volumes.find((row) => row.VolumeID === id);
      const doubt = row?.Status === "unknown" && Warnings.find((warning) => warning.Code === "allocations-unreadable");
      if (doubt) throw new Refusal(502, doubt.Message);
      users = row?.Allocations ?? [];
    })
    .then((isKnown) => {
      if (!isKnown) users = "It could not be checked whether an allocation uses this volume.";
      visit.redraw();
    });

  /** @type {(child: ChildNode) => boolean} */
  const hides = (child) => child instanceof Element && child.matches(".empty-message");
  return () => {
    const [host, known] = [section("Allocations"), users];
    if (!host || !textOf(document.querySelector(".inline-definitions")).includes(id)) return [];
    if (typeof known === "string") return [...host.children].some(hides) ? [{ host, key: known, build: () => element("p", {}, known), hides }] : [];
    const unlisted = known.filter((user) => !linksTo(host, `/ui/allocations/${user.ID}`));
    return unlisted.length ? [{ host, key: JSON.stringify(unlisted), build: () => userTable(unlisted), hides }] : [];
  };
}
