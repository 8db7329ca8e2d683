// Finds rows: by what was typed, and by their key.

import { rowKey } from "../shared/nomad.js";

/** @typedef {import("../api").Row} Row */

/** @type {(row: Row) => (string | null | undefined)[]} */
const namesOf = (row) => [
  ...[row.VolumeName, row.Name, row.NodeName, row.LeftBy?.JobID, row.LastUser?.JobID],
  ...row.WantedBy.map((want) => want.JobID),
  ...row.Allocations.flatMap((user) => [user.Name, user.NodeName]),
];

/** @type {(row: Row) => (string | null)[]} */
const idsOf = (row) => [row.VolumeID, row.ExternalID, row.NodeID, ...row.Allocations.map((user) => user.ID)];

/**
 * Any short text is somewhere in some random ID, so an ID matches only from its start.
 * @param {Row} row
 * @param {string} search In lower case.
 * @returns {boolean}
 */
export function matches(row, search) {
  const isInName = namesOf(row).some((name) => name?.toLowerCase().includes(search));
  return isInName || idsOf(row).some((id) => id?.toLowerCase().startsWith(search));
}

/**
 * @param {string} key
 * @returns {{ type: string, namespace: string, node: string, name: string }}
 */
export function splitKey(key) {
  const [type, namespace, node, ...name] = key.split("/");
  return { type, namespace, node, name: name.join("/") };
}

/**
 * A missing host volume has no node, and a static one no namespace, so its key changes when it is made or deleted.
 * @param {Row[]} rows
 * @param {string} key
 * @returns {Row | undefined}
 */
export function findRow(rows, key) {
  const { type, namespace, node, name } = splitKey(key);
  const named = rows.filter((row) => row.Type === type && row.VolumeName === name);
  /** @type {(row: Row) => boolean} */
  const isSuccessor = (row) => (!node || !row.NodeID) && (!namespace || !row.Namespace || row.Namespace === namespace);
  return named.find((row) => rowKey(row) === key) ?? named.find(isSuccessor);
}
