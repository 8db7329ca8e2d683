import assert from "node:assert/strict";
import { after, test } from "node:test";
import { browser, lab, link, withPage } from "./session.js";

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
    assert.equal(await strip(page, "webdata"), "0in-use 1in-use 2none 3unused");
    assert.equal(await strip(page, "data"), "0in-useshared 1in-useshared 2in-use 3missing");
    await button(page, "1 missing").waitFor();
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
    await button(page, "1 unused").click();
    assert.equal(new URL(page.url()).search, "?namespace=prod&job=web&status=unused&search=WEBDATA");
    await page.reload();
    await button(page, "webdata[3] unused").waitFor();
    assert.deepEqual(await cells(), ["webdata[3] unused"]);
    await page.goBack();
    await button(page, "webdata[0] in-use").waitFor();
    assert.equal(await page.locator("[name=status]").inputValue(), "");

    await page.goto(`/_enrich/?node=${lab.node.slice(0, 8)}&search=webdata`);
    await button(page, "webdata[0] in-use").waitFor();
    assert.deepEqual(await cells(), ["webdata[0] in-use", "webdata[1] in-use"]);
  }));

test("a volume opens by keyboard in a narrow window, with links into Nomad", () =>
  withPage(
    async (page) => {
      await page.goto("/_enrich/?namespace=prod&job=web");
      await button(page, "webdata[0] in-use").focus();
      await page.keyboard.press("Tab");
      await page.keyboard.press("Enter");
      const dialog = page.getByRole("dialog", { name: "webdata[1]" });
      await dialog.getByText("node_attach_driver").waitFor();
      assert.match(await dialog.innerText(), /\/mnt\/csi in task main/);
      assert.equal(await link(dialog, "web").getAttribute("href"), "/ui/jobs/web@prod");
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
      await page.keyboard.press("Escape");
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
    [lab.token, "?job=absent", "No volume matches these filters"],
    [lab.token, "?namespace=absent", 'namespace "absent" does not exist'],
  ]) {
    await withPage((page) => page.goto(`/_enrich/${query}`).then(() => page.getByText(expected).waitFor()), { token });
  }
});

test("five thousand volumes can be drawn and searched", () =>
  withPage(async (page) => {
    const row = (number) => ({
      Type: "csi", VolumeName: `volume-${number}`, Source: `volume-${number}`, Index: null, Namespace: "default",
      VolumeID: `volume-${number}`, NodeID: null, Status: "unused", Allocations: [], WantedBy: [], Problems: [],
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
