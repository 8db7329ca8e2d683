// Open pages outlive a restart of the proxy, and say what they cannot know meanwhile.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { eventually, namespaceCalled, perAlloc, shared } from "./live.js";
import { box, browser, lab, nomad, withPage } from "./session.js";

after(() => browser.close());

const button = (parent, name) => parent.getByRole("button", { name, exact: true });
const setEligible = (node, Eligibility) => nomad("PUT", `/v1/node/${node}/eligibility`, { Eligibility });

/** Runs `use` on a page behind a proxy of its own, which it can take away for a while. */
async function withOwnProxy(scheme, use) {
  const [certificate, key] = lab.certificate;
  const tls = scheme === "https" ? ["--listen-cert", certificate, "--listen-key", key] : [];
  const flags = ["--listen", `127.0.0.1:${lab.freePort}`, "--upstream", lab.nomad, "--max-wait", "20s", ...tls];
  let proxy;
  const start = async () => {
    proxy = spawn(lab.binary, flags, { env: {}, stdio: ["ignore", "ignore", "pipe"] });
    await once(proxy.stderr, "data");
    proxy.stderr.resume();
  };
  const stop = (signal) => Promise.all([once(proxy, "exit"), proxy.kill(signal)]);
  const restart = async (signal, meanwhile) => {
    await stop(signal);
    await meanwhile().finally(start);
  };
  await start();
  try {
    await withPage((page) => use(page, restart), { baseURL: `${scheme}://127.0.0.1:${lab.freePort}` });
  } finally {
    await stop("SIGKILL");
  }
}

for (const [scheme, signal] of [
  ["http", "SIGTERM"],
  ["https", "SIGKILL"],
]) {
  test(`Nomad's UI goes on after ${signal}, over ${scheme}`, () =>
    withOwnProxy(scheme, async (page, restart) => {
      const space = await namespaceCalled(`outage-${scheme}`);
      await space.register("app", 1, {});
      const { ID } = await space.running("app");
      const list = await page.context().newPage();
      await list.goto(`/ui/jobs?namespace=outage-${scheme}`);
      await page.goto(`/ui/allocations/${ID}`);
      await page.locator(".title .tag", { hasText: "running" }).waitFor();
      await eventually(() => page.asked.some((url) => /\/v1\/allocation\/.*index=\d\d/.test(url)));

      const protocol = await page.evaluate(() => performance.getEntriesByType("navigation")[0].nextHopProtocol);
      assert.equal(protocol, scheme === "https" ? "h2" : "http/1.1");

      // Longer than the UI's pause between two queries.
      await restart(signal, () => setTimeout(4000));
      await space.stop("app");
      await page.locator(".title .tag", { hasText: "complete" }).waitFor();
      await list.getByText("stopped").first().waitFor();
    }));
}

test("the map says that the proxy is away, and an open panel reads again", () =>
  withOwnProxy("http", async (page, restart) => {
    const space = await namespaceCalled("away");
    await space.hostVolume("left");
    await page.goto("/_enrich/?namespace=away");
    await button(page, "left").waitFor();
    await restart("SIGKILL", async () => {
      await page.getByText("cannot be reached. It may be restarting").waitFor();
      await button(page, "left").click();
      await page.getByText("Its details could not be read yet").waitFor();
    });
    await button(page, "Copy").click();
    await setTimeout(600);
    await button(page, "Copy").click();
    assert.equal(await page.getByText("Copied.").count(), 1);
  }));

test("a panel's command and a drain's all-clear follow the cluster", () =>
  withPage(async (page) => {
    const space = await namespaceCalled("moving");
    await space.hostVolume("ledger[0]");
    await setEligible(lab.edge, "eligible");
    await space.register("db", 2, { data: perAlloc("ledger") });
    await space.running("db");
    await page.goto("/_enrich/?namespace=moving");
    await button(page, "ledger[1] missing").click();
    await page.locator("pre", { hasText: lab.edge }).waitFor();
    await setEligible(lab.edge, "ineligible");
    await page.locator("pre", { hasText: lab.node }).waitFor();

    await page.goto("/_enrich/?view=nodes");
    await page.getByText("Missing and CSI volumes have no node").waitFor();
    const head = page.locator(".head", { hasText: "Node bare" });
    await button(head, "Check a drain").click();
    await head.getByText("Each job was judged alone").waitFor();
    await space.hostVolume("outbox", lab.bare);
    await space.register("paused", 0, { data: shared("outbox") });
    await head.getByText("A drain would strand job paused").waitFor();
    assert.equal(await head.getByText("finds a place").count(), 0);
  }));

test("a job's note outlasts its deployment, and no empty list makes a volume gone", async () => {
  const space = await namespaceCalled("failed");
  await space.hostVolume("wal[0]");
  await space.register("db", 2, { data: perAlloc("wal") }, {}, { MaxParallel: 1 });
  const { ID } = await space.running("db");
  await space.api("PUT", `deployment/fail/${(await space.api("GET", "job/db/deployment")).ID}`, {});
  await space.hostVolume("wal[1]");
  await withPage(async (page) => {
    await page.goto("/ui/jobs/db@failed");
    await box(page, "A volume keeps this job").getByText("nomad job scale").waitFor();
  });
  await space.stop("db");
  const token = await space.token('namespace "failed" { capabilities = ["read-job"] }\nnode { policy = "read" }');
  await withPage(
    async (page) => {
      await page.goto(`/ui/allocations/${ID}/main`);
      for (let round = 0; round < 2; round++) await page.waitForResponse(/\/v1\/volumes\?type=host/);
      assert.match(await box(page, "Volumes").innerText(), /wal\[0\](?! gone)/);
    },
    { token },
  );
});
