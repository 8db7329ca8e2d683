// Links must open while Nomad's UI holds all six of the browser's connections. Its blocking queries
// last five minutes here, so a link that waited for one would fail by the test's timeout.

import assert from "node:assert/strict";
import { get } from "node:http";
import { after, test } from "node:test";
import { untilStarved } from "./lab.js";
import { browser, lab, nomad, ours, withPage } from "./session.js";

after(() => browser.close());

const GROUP = "/ui/jobs/web@prod/app";

const setHidden = (page, value) =>
  page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, value);

/** Shows an allocation in `page`, and returns a second tab that holds the remaining connections. */
async function starveBeside(page) {
  const other = await page.context().newPage();
  await page.goto(`/ui/allocations/${lab.web[1]}`);
  await ours(page, "scratch[1]").waitFor();
  await other.goto(GROUP);
  await ours(other, "static").waitFor();
  // The script's own reads would free a connection every few seconds, so they go around the browser's.
  const ownReads = /\/v1\/(allocation\/[^/?]+$|node\/[^/?]+$|volumes\?type=|job\/web\?namespace=prod$)|_enrich\/v1/;
  await page.context().route(ownReads, (route) =>
    route
      .fetch()
      .then((response) => route.fulfill({ response }))
      .catch(() => {}),
  );
  // A headless browser hides no tab, as with two windows side by side.
  await untilStarved(page);
  return other;
}

test("links open beside a tab that holds the other connections", () =>
  withPage(async (page) => {
    const other = await starveBeside(page);
    await page.evaluate(() => (window.isSameApp = true));
    await ours(page, "webdata[1]").click();
    await page.getByRole("heading", { name: "webdata[1]", exact: true, level: 1 }).waitFor();
    await page.goBack();
    await ours(page, "scratch[1]").waitFor();
    assert.equal(await page.evaluate(() => window.isSameApp), true);

    await untilStarved(other);
    const [tab] = await Promise.all([
      page.context().waitForEvent("page"),
      ours(other, "static").click({ button: "middle" }),
    ]);
    await tab.getByRole("button", { name: "webdata[0] in-use" }).waitFor();
    await tab.close();
    await untilStarved(other);
    await ours(other, "csi").click();
    await other.getByRole("button", { name: "webdata[0] in-use" }).waitFor();
  }));

test("hidden tabs let go of their connections", () =>
  withPage(async (page) => {
    const other = await starveBeside(page);
    await Promise.all([setHidden(page, true), setHidden(other, true)]);
    assert.ok(
      await page.evaluate(
        async () => (await fetch("/_enrich/health", { cache: "no-store", signal: AbortSignal.timeout(30_000) })).ok,
      ),
    );
  }));

test("a job's page updates beside 500 watchers, and catches up after it was hidden", () =>
  withPage(async (page) => {
    const headers = { "X-Nomad-Token": lab.token };
    const crowd = Array.from({ length: 500 }, () =>
      get(`${lab.proxy}/v1/namespaces?index=99999999`, { headers, agent: false }).on("error", () => {}),
    );
    const setPriority = async (Priority) =>
      nomad("PUT", "/v1/jobs?namespace=prod", {
        Job: { ...(await nomad("GET", "/v1/job/talker?namespace=prod")), Priority },
      });
    const priority = (value) =>
      page.locator("section.section", { hasText: new RegExp(`Priority\\s*${value}`) }).waitFor();
    try {
      await page.goto("/ui/jobs/talker@prod");
      await priority(50);
      await setPriority(51);
      await priority(51);

      await setHidden(page, true);
      await setPriority(52);
      await setHidden(page, false);
      await priority(52);
      await setPriority(50);
      assert.deepEqual(
        page.errors.filter((error) => /429|XMLHttpRequest|InvalidState/.test(error)),
        [],
      );
    } finally {
      crowd.forEach((watcher) => watcher.destroy());
    }
  }));
