import assert from "node:assert/strict";
import { after, test } from "node:test";
import { eventually } from "./live.js";
import { browser, lab, link, nomad, withPage } from "./session.js";

after(() => browser.close());

const button = (page, name) => page.getByRole("button", { name, exact: true });
const strip = async (page, source) => {
  const line = page.locator(".line", { has: page.getByText(source, { exact: true }) });
  await line.scrollIntoViewIfNeeded();
  return (await line.locator(".cell").allTextContents()).join(" ");
};

test("strips show gaps, leftovers and what is missing, in words", () =>
  withPage(async (page) => {
    await page.goto("/_enrich/?namespace=prod");
    assert.equal(await strip(page, "webdata"), "[0]in-use [1]in-use [2]none [3]idle");
    assert.equal(await strip(page, "data"), "[0]in-useshared [1]in-useshared [2]in-use [3]missing");
    await button(page, "1 missing").waitFor();
    await button(page, "2 problems").click();
    assert.deepEqual(await page.locator(".strip ~ .problem").allTextContents(), [
      "shared: another job or group wants it too",
    ]);
    await button(page, "2 problems").click();
    await page.getByLabel("Namespace").selectOption("default");
    await button(page, lab.markupName).click();
    await link(page.getByRole("dialog"), "<b>job").waitFor();
    assert.deepEqual([await page.locator("img").count(), page.errors], [0, []]);
    assert.ok(page.asked.every((url) => url.startsWith(lab.proxy)));
  }));

test("filters live in the address, and Back undoes them", () =>
  withPage(async (page) => {
    const cells = () => page.locator("button.cell").evaluateAll((cells) => cells.map((cell) => cell.ariaLabel));
    await page.goto("/_enrich/");
    await page.getByLabel("Namespace").selectOption("prod");
    await page.getByLabel("Job").fill("web");
    await page.getByLabel("Job").press("Enter");
    await page.getByLabel("Search").fill("WEBDATA");
    await button(page, "1 idle").click();
    assert.equal(new URL(page.url()).search, "?namespace=prod&job=web&status=idle&search=WEBDATA");
    await page.reload();
    await button(page, "webdata[3] idle").waitFor();
    assert.deepEqual(await cells(), ["webdata[3] idle"]);
    await page.goBack();
    await button(page, "webdata[0] in-use").waitFor();
    assert.equal(await page.locator("[name=status]").inputValue(), "");
    await page.evaluate(() => history.back());
    await button(page, "scratch[0] in-use").waitFor();
    assert.equal(await page.getByLabel("Search").inputValue(), "");

    await page.goto(`/_enrich/?node=${lab.node.slice(0, 8)}&search=webdata`);
    await button(page, "webdata[0] in-use").waitFor();
    assert.deepEqual(await cells(), ["webdata[0] in-use", "webdata[1] in-use"]);
  }));

test("a volume opens by keyboard in a narrow window, with links into Nomad", () =>
  withPage(
    async (page) => {
      await page.goto("/_enrich/?namespace=prod&job=web");
      await button(page, "webdata[0] in-use").focus();
      await page.keyboard.press("ArrowRight");
      await page.keyboard.press("Enter");
      const dialog = page.getByRole("dialog", { name: "webdata[1]" });
      await dialog.getByText("node_attach_driver").waitFor();
      assert.match(await dialog.innerText(), /\/mnt\/csi in task main/);
      assert.equal(await link(dialog, "web").getAttribute("href"), "/ui/jobs/web@prod");
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
      await page.keyboard.press("Escape");
      await dialog.waitFor({ state: "hidden" });
      await page.keyboard.press("Enter");
      await link(dialog, "web.app[1]").click();
      await page.getByRole("heading", { name: "Allocation web.app[1]" }).waitFor();
    },
    { viewport: { width: 360, height: 700 } },
  ));

test("signed out, half blind, empty and broken each have their own state", async () => {
  for (const [token, query, expected] of [
    [null, "", "You are not signed in"],
    [lab.partialToken, "?namespace=default", "This token may not read the map"],
    [lab.partialToken, "", "This token lacks node read"],
    [lab.partialToken, "", "This token sees one namespace: prod"],
    [lab.joblessToken, "?search=before", "no job that is known"],
    ["00000000-0000-0000-0000-000000000001", "", "This token is invalid or has expired"],
    [lab.token, "?job=absent", "No volume matches these filters"],
    [lab.token, "?namespace=absent", 'namespace "absent" does not exist'],
  ]) {
    await withPage((page) => page.goto(`/_enrich/${query}`).then(() => page.getByText(expected).waitFor()), { token });
  }
});

test("five thousand volumes can be drawn and searched", () =>
  withPage(async (page) => {
    const row = (number) => ({
      Type: "csi",
      VolumeName: `volume-${number}`,
      Source: `volume-${number}`,
      Index: null,
      Namespace: "default",
      VolumeID: `volume-${number}`,
      NodeID: null,
      Status: "unused",
      Allocations: [],
      WantedBy: [],
      Problems: [],
    });
    const json = { Volumes: Array.from({ length: 5000 }, (_, number) => row(number)), Warnings: [] };
    await page.route("**/_enrich/v1/volumes*", (route) => route.fulfill({ json }));
    await page.goto("/_enrich/");
    await page.locator(".total", { hasText: "5000" }).waitFor();
    assert.equal(await page.locator(".line").count(), 5000);
    const first = await page.locator(".line").first().elementHandle();
    await page.locator("[name=search]").fill("volume-");
    assert.ok(await first.evaluate((line) => line.isConnected), "the same rows were drawn again");
    await page.locator("[name=search]").fill("volume-499");
    assert.equal(await page.locator(".line").count(), 11);
  }));

test("a filter never makes a volume look absent or ownerless", () =>
  withPage(async (page) => {
    await page.goto("/_enrich/?namespace=prod&job=dump");
    assert.equal(await strip(page, "webdata"), "[3]idle");
    for (const query of ["job=shipper", "search=shipper", "search=edge&status=unused"]) {
      await page.goto(`/_enrich/?${query}`);
      await button(page, "1 unused").waitFor();
      assert.doesNotMatch(await page.locator("#volumes").innerText(), /no job/);
    }
    await button(page, "logs[1] unused").click();
    assert.equal(await link(page.getByRole("dialog"), "shipper").getAttribute("href"), "/ui/jobs/shipper@ops");
    assert.match(await page.getByRole("dialog").innerText(), /Node\s+edge\s+Host path\s+\/.*logs\[1\]/);

    await page.goto("/_enrich/?view=nodes&node=edge");
    await page.getByText("A drain would strand shipper.app[0].").waitFor();
    await page.getByText("node-ineligible: the node takes no new work").waitFor();
  }));

test("the panel is in the address, reads one volume, and copies its command", () =>
  withPage(async (page) => {
    await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
    await page.goto("/_enrich/?namespace=ops");
    for (const search of ["the big one", "DISK-77"]) {
      await page.getByLabel("Search").fill(search);
      await button(page, "1 unused").waitFor();
    }
    await page.getByLabel("Search").fill("");
    const answer = page.waitForResponse(/volume=big/);
    // The click takes the focus from a filter that has just changed.
    await page.getByLabel("Job").fill("shipper");
    await button(page, "big").click();
    assert.equal((await (await answer).json()).Volumes.length, 1);
    assert.match(page.url(), /job=shipper&open=/);
    await page.reload();
    await button(page, "Copy").click();
    assert.match(
      await page.evaluate(() => navigator.clipboard.readText()),
      new RegExp(
        `\\nif .*; then nomad volume deregister -address=${lab.proxy} -namespace=ops -region=global -- big; .*; fi\\n?$`,
      ),
    );
    await page.evaluate(() => history.back());
    await page.getByRole("dialog").waitFor({ state: "hidden" });
  }));

test("it follows a change and keeps its place, asks cheaply, and says when it is stale", () =>
  withPage(
    async (page) => {
      await page.goto("/_enrich/?namespace=ops");
      await button(page, "big[0] unused").focus();
      await page.keyboard.press("End");
      const place = () => page.evaluate(() => [scrollY, document.activeElement.ariaLabel]);
      const before = await place();
      assert.ok(before[0] > 0 && before[1] === "big[149] unused", `${before}`);
      assert.equal(await page.locator(".strip", { hasText: "149" }).locator("[tabindex='0']").count(), 1);
      assert.ok(
        (await page.locator(".name", { has: page.locator("strong", { hasText: /^big$/ }) }).boundingBox()).y >= 0,
      );
      await page.waitForResponse((response) => response.status() === 304);

      const model = await nomad("GET", "/v1/volume/csi/big?namespace=ops");
      await nomad("PUT", "/v1/volume/csi/new?namespace=ops", {
        Volumes: [{ ...model, ID: "big[150]", Name: "new", ExternalID: "new" }],
      });
      await button(page, "big[150] unused").waitFor();
      assert.deepEqual(await place(), before);
      assert.ok(page.asked.every((url) => !url.includes("index=")));

      await page.keyboard.press("Enter");
      await button(page, "Copy").waitFor();
      await nomad("DELETE", "/v1/volume/csi/big%5B150%5D?namespace=ops");
      await page.locator("[aria-label='big[150] unused']").waitFor({ state: "detached" });
      await page.keyboard.press("Escape");

      await page.route("**/_enrich/v1/volumes*", (route) => route.fulfill({ status: 502, body: "Nomad is away" }));
      await page.getByText("This map is stale").waitFor();
      await page.getByLabel("Namespace").selectOption("prod");
      await button(page, "– unused").waitFor();
    },
    { viewport: { width: 700, height: 500 } },
  ));

test("one slow map sets no rest, several set 30 seconds at most, and it says when its map is old", () =>
  withPage(async (page) => {
    await page.clock.install();
    let polls = 0;
    await page.route("**/_enrich/v1/volumes*", async (route) => {
      if (++polls <= 2) await page.clock.fastForward(15_000);
      await route.continue();
    });
    await page.goto("/_enrich/?namespace=ops");
    await button(page, "big[0] unused").waitFor();
    await eventually(() => polls === 2);
    await page.getByText("so the page asks less often").waitFor();
    await page.clock.fastForward(20_000);
    assert.equal(polls, 2);
    await page.clock.fastForward(10_000);
    await page.getByText(/^\d s old$/).waitFor();
    assert.equal(await page.getByText("This map is stale").count(), 0);
  }));

test("it follows the token through Back, other tabs and its own form", () =>
  withPage(
    async (page) => {
      const volume = button(page, "webdata[0] in-use");
      /** Leaves the page, changes the token there, and returns to the page as the browser has kept it. */
      const changeElsewhere = async (change) => {
        await page.evaluate(() => (window.isKept = true));
        await page.goto("/_enrich/health");
        await page.evaluate(change, lab.token);
        await page.goBack({ waitUntil: "commit" });
        assert.equal(await page.evaluate(() => window.isKept), true);
      };
      await page.goto("/_enrich/");
      await page.getByText("You are not signed in").waitFor();
      await changeElsewhere((secret) => localStorage.setItem("nomadTokenSecret", secret));
      await page.waitForFunction(() => document.querySelector("[aria-label='webdata[0] in-use']"));
      await changeElsewhere(() => localStorage.clear());
      assert.equal(await page.evaluate(() => document.body.innerText.includes("webdata")), false);

      await page.reload();
      await page.getByLabel("Secret ID").fill(` ${lab.token} `);
      await button(page, "Sign in").click();
      await volume.waitFor();
      const other = await page.context().newPage();
      await other.goto("/_enrich/health");
      assert.equal(await other.evaluate(() => localStorage.nomadTokenSecret), lab.token);
      await other.evaluate(() => localStorage.clear());
      await page.getByText("You are not signed in").waitFor();
      assert.equal(await volume.count(), 0);
    },
    { token: "" },
  ));
