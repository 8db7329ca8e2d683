// The links in Firefox. Playwright cannot drive Debian's, so this uses Puppeteer.

import assert from "node:assert/strict";
import { test } from "node:test";
import puppeteer from "puppeteer-core";
import { lab, onPath, untilStarved } from "./lab.js";

test("in Firefox, links move within the app, and open while the UI holds every connection", async () => {
  const browser = await puppeteer.launch({
    browser: "firefox",
    executablePath: process.env.FIREFOX ?? onPath("firefox-esr", "firefox"),
    defaultViewport: { width: 1400, height: 1000 },
    // Nothing may leave loopback: every other address goes to a closed port, and no name is looked up.
    extraPrefsFirefox: {
      "network.proxy.type": 1,
      "network.proxy.http": "127.0.0.1",
      "network.proxy.http_port": 1,
      "network.proxy.ssl": "127.0.0.1",
      "network.proxy.ssl_port": 1,
      "network.proxy.failover_direct": false,
      "network.proxy.allow_bypass": false,
      "network.dns.disabled": true,
      "network.captive-portal-service.enabled": false,
      "network.connectivity-service.enabled": false,
    },
  });
  try {
    const open = async (path) => {
      const page = await browser.newPage({ type: "window" });
      page.setDefaultTimeout(45_000);
      await page.goto(`${lab.proxy}/_enrich/health`);
      await page.evaluate((secret) => localStorage.setItem("nomadTokenSecret", secret), lab.token);
      await page.goto(lab.proxy + path);
      return page;
    };
    const find = (page, selector, text) =>
      page.waitForFunction(
        (selector, text) => [...document.querySelectorAll(selector)].find((each) => each.textContent.trim() === text),
        { polling: 100 },
        selector,
        text,
      );
    const ours = (page, name) => find(page, "a[data-enrich]", name);

    const page = await open(`/ui/allocations/${lab.web[1]}`);
    await ours(page, "scratch[1]");
    await page.evaluate(() => (window.isSameApp = true));
    const other = await open("/ui/jobs/web@prod/app");
    await ours(other, "csi");
    await untilStarved(page);
    for (const name of ["webdata[1]", "scratch[1]"]) {
      await (await ours(page, name)).click();
      await find(page, "h1", name);
      await page.evaluate(() => history.back());
    }
    await ours(page, "data[1]");
    assert.equal(await page.evaluate(() => window.isSameApp), true);

    await untilStarved(other);
    await (await ours(other, "csi")).click();
    await other.waitForSelector("[aria-label='webdata[0] in-use']");
  } finally {
    await browser.close();
  }
});
