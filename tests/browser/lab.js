// The cluster that tests/suite/browser.rs has built and described in $LAB, and what every browser's tests need.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

export const lab = JSON.parse(process.env.LAB);

export const onPath = (...names) =>
  process.env.PATH.split(":")
    .flatMap((path) => names.map((name) => join(path, name)))
    .find(existsSync);

/** Until this page gets no connection for a while. A moment is not enough, since the UI pauses between two queries. */
export async function untilStarved(page) {
  const isAnswered = () =>
    fetch("/_enrich/health", { cache: "no-store", signal: AbortSignal.timeout(3000) }).then(
      () => true,
      () => false,
    );
  for (let tries = 0; await page.evaluate(isAnswered); tries++) {
    assert.ok(tries < 120, "the UI never took all connections");
    await setTimeout(500);
  }
}
