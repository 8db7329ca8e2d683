// A task group's page: what its volumes really are.

import { mapPoller, read } from "../shared/nomad.js";
import { isWantedBy, jobMap, troublesOf } from "./job-rows.js";
import { cells, isJobDrawn } from "./markup.js";
import { originalText, relabel } from "./patches.js";

/**
 * @typedef {import("../api").Group} Group
 * @typedef {import("../api").Row} Row
 */

const MAX_REASONS = 5;

/**
 * @param {number[]} indexes
 * @returns {string} Such as `0…2, 5`.
 */
function ranges(indexes) {
  const all = new Set(indexes);
  const sorted = [...all].sort((a, b) => a - b);
  const ends = sorted.filter((index) => !all.has(index + 1));
  return sorted
    .filter((index) => !all.has(index - 1))
    .map((start, run) => (start === ends[run] ? start : `${start}…${ends[run]}`))
    .join(", ");
}

/**
 * @param {Row[]} rows
 * @param {Group} group
 * @returns {import("./patches.js").Mark | null} It leads to the first troubled volume on the map.
 */
function markOf(rows, group) {
  const troubles = rows.flatMap((row) => troublesOf(row, group).map((trouble) => ({ row, ...trouble })));
  if (!troubles.length) return null;
  const missing = troubles.filter(({ Code }) => Code === "missing").length;
  const codes = new Set(troubles.map(({ Code }) => Code).filter((code) => code !== "missing"));
  const reasons = troubles.slice(0, MAX_REASONS).map(({ row, Message }) => `${row.VolumeName}: ${Message}`);
  return {
    text: [...(missing ? [`${missing} missing`] : []), ...codes].join(", "),
    reason: reasons.join("\n"),
    href: jobMap(group.JobID, group.Namespace, troubles[0].row),
  };
}

/**
 * @param {import("./visit.js").Visit} visit
 * @param {string} id
 * @param {string} namespace
 * @param {string} name
 * @returns {import("./visit.js").Plan}
 */
export function taskGroupPlan(visit, id, namespace, name) {
  const group = { JobID: id, Namespace: namespace, TaskGroup: name };
  const requests = visit.follow(async () => {
    /** @type {import("../nomad").Job} */
    const job = await read(`/v1/job/${encodeURIComponent(id)}`, { namespace });
    return Object.entries(job.TaskGroups.find(({ Name }) => Name === name)?.Volumes ?? {});
  });
  const map = visit.follow(mapPoller({ namespace, job: id }));

  return () => {
    if (!isJobDrawn(".breadcrumb", id, namespace, name)) return [];
    const rows = map.current?.Volumes.filter((row) => isWantedBy(row, group)) ?? [];
    return cells("Volume Requirements", "Name", "Source").flatMap(([nameCell, sourceCell]) => {
      const alias = originalText(nameCell);
      const request = requests.current?.find(([key, { Name }]) => [key, Name].includes(alias))?.[1];
      // Nomad's UI hears of a new version of the job before we do.
      if (!request || request.Source !== originalText(sourceCell)) return [];
      const { Type, Source, PerAlloc } = request;
      const own = rows.filter(
        (row) =>
          row.Type === Type && (PerAlloc ? row.Index !== null && row.Source === Source : row.VolumeName === Source),
      );
      const source = PerAlloc ? `${Source}[${ranges(own.flatMap((row) => row.Index ?? [])) || "…"}]` : Source;
      // A row has a page only if this token could read that volume or its node.
      const href = (!PerAlloc && own.length === 1 && own[0].UIPath) || jobMap(id, namespace);
      const isLinkedByNomad = Type === "csi" && !PerAlloc;
      return [
        ...(isLinkedByNomad ? [] : relabel(nameCell, { name: alias, href })),
        ...relabel(sourceCell, { name: source, mark: markOf(own, group) }),
      ];
    });
  };
}
