// The map's page while the cluster changes, and under a hasty hand.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { namespaceCalled, perAlloc, shared } from "./live.js";
import { browser, lab, link, nomad, withPage } from "./session.js";

after(() => browser.close());

const button = (parent, name) => parent.getByRole("button", { name, exact: true });
const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel);

test("a panel follows a missing volume until it is in use, and then shows each copy", () =>
  withPage(async (page) => {
    const space = await namespaceCalled("panel");
    await space.register("db", 1, { data: perAlloc("pg") });
    await page.goto("/_enrich/?namespace=panel");
    await button(page, "pg[0] missing").click();
    const dialog = page.getByRole("dialog", { name: "pg[0]" });
    await dialog.getByText("Create it").waitFor();
    await space.hostVolume("pg[0]");
    await dialog.locator(".badge.in-use").waitFor();
    assert.match(await dialog.innerText(), /Made\s+.* \(\d minutes? ago\)/);
    await button(dialog, "Close").click();
    await dialog.waitFor({ state: "hidden" });
    assert.equal(await focused(page), "pg[0] in-use");

    await page.keyboard.press("Enter");
    await space.hostVolume("pg[0]", lab.edge);
    await dialog.getByText("On node main (this one)").waitFor();
    await link(dialog, "On node edge").click();
    await dialog.getByText("On node edge (this one)").waitFor();
    await space.stop("db");
    await dialog.getByText("is stopped, and may be started again").waitFor();
  }));

test("a double click acts once, names sort as numbers do, and an ID matches from its start", () =>
  withPage(async (page) => {
    const space = await namespaceCalled("hasty");
    await Promise.all(["pvc-10", "pvc-2"].map(space.csiVolume));
    const id = await space.hostVolume("zzz");
    await page.goto("/_enrich/");
    await page.getByLabel("Namespace").selectOption("hasty");
    await button(page, "3 unused").waitFor();
    const names = () => page.locator(".name button").allTextContents();
    assert.deepEqual(await names(), ["pvc-2", "pvc-10", "zzz"]);

    await button(page, "pvc-2").dblclick();
    await button(page, "Copy").waitFor();
    await button(page, "Close").dblclick();
    await page.getByRole("dialog").waitFor({ state: "hidden" });
    await page.waitForResponse((response) => response.status() === 304);
    assert.deepEqual(
      [new URL(page.url()).search, await page.getByLabel("Secret ID").isVisible()],
      ["?namespace=hasty", false],
    );

    for (const [search, found] of [
      [id.slice(0, 6), ["zzz"]],
      [id.slice(9, 18), []],
      ["c-1", ["pvc-10"]],
    ]) {
      await page.getByLabel("Search").fill(search);
      assert.deepEqual(await names(), found);
    }
  }));

test("each node's drain can be checked with the scheduler", async () => {
  const space = await namespaceCalled("drain");
  await space.csiVolume("disk");
  await space.register("reader", 1, { c: shared("disk", "csi") });
  await space.running("reader");
  const check = async (page, node) => {
    await page.goto("/_enrich/?view=nodes");
    const head = page.locator(".head", { hasText: `Node ${node}` });
    await button(head, "Check a drain").click();
    await head.getByText("Checked at").waitFor();
    return head.innerText();
  };
  await withPage(async (page) => {
    const answer = await check(page, "main");
    assert.match(answer, /would strand reader\.app\[0\].*Nomad cannot place it elsewhere/);
    assert.match(answer, /CSI users here: .*reader\.app\[0\] \(disk\)/);
    assert.match(await check(page, "bare"), /finds a place for each job/);
    assert.equal(page.asked.filter((url) => url.includes("plan=true")).length, 2);
  });
  const token = await space.token('namespace "*" { policy = "read" }\nnode { policy = "read" }');
  await withPage(async (page) => assert.match(await check(page, "edge"), /lacks plan-job/), { token });
});

test("in a narrow window, the focused cell is never covered", () =>
  withPage(
    async (page) => {
      await page.goto("/_enrich/?namespace=ops");
      await button(page, "big[0] unused").focus();
      await page.keyboard.press("End");
      for (let step = 0; step < 60; step++) {
        await page.keyboard.press("ArrowLeft");
        const isOnTop = () => {
          const { x, y, width, height } = document.activeElement.getBoundingClientRect();
          return document.activeElement.contains(document.elementFromPoint(x + width / 2, Math.max(0, y + height / 2)));
        };
        assert.ok(await page.evaluate(isOnTop), await focused(page));
      }
    },
    { viewport: { width: 360, height: 500 } },
  ));

test("the link to Nomad's sign-in page leads to a form", () =>
  withPage(
    async (page) => {
      await nomad("PUT", "/v1/acl/policy/anonymous", { Name: "anonymous", Rules: 'agent { policy = "read" }' });
      await page.goto("/_enrich/");
      await link(page, "sign in to Nomad's UI").click();
      await page.getByRole("heading", { name: "Sign in with token" }).waitFor();
    },
    { token: "" },
  ));
