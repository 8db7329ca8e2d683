// What the script draws follows the cluster, and concerns only the page's own job.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { eventually, namespaceCalled, perAlloc, shared } from "./live.js";
import { box, browser, lab, link, ours, withPage } from "./session.js";

after(() => browser.close());

const NOTE = "A volume keeps this job from being placed";
const requirement = (page, text) => box(page, "Volume Requirements").getByText(text, { exact: true });
const readsJobs = (namespace) => `namespace "${namespace}" { capabilities = ["list-jobs", "read-job"] }`;

test("a task group follows its count, its source, a failure and a purge", () =>
  withPage(async (page) => {
    const space = await namespaceCalled("follow");
    await space.register("site", 1, { data: perAlloc("web") });
    await page.goto("/ui/jobs/site@follow/app");
    await requirement(page, "web[0]").waitFor();
    assert.equal(await link(page, "1 missing").getAttribute("title"), "web[0]: It does not exist.");
    await space.register("site", 4, { data: perAlloc("web") });
    await requirement(page, "web[0…3]").waitFor();
    await space.register("site", 4, { data: perAlloc("other") });
    await requirement(page, "other[0…3]").waitFor();

    await page.route(/\/v1\/job\/site\?namespace=follow$/, (route) => route.fulfill({ status: 502 }));
    await requirement(page, "other").waitFor();
    await page.unrouteAll();
    await requirement(page, "other[0…3]").waitFor();
    await space.api("DELETE", "job/site?purge=true");
    await requirement(page, "other[0…3]").waitFor({ state: "detached" });
  }));

test("a volume's users and an allocation's links follow a stop, a delete and a namesake", () =>
  withPage(async (page) => {
    const [space, stranger] = [await namespaceCalled("users"), await namespaceCalled("stranger")];
    const id = await space.hostVolume("own[0]");
    await stranger.hostVolume("own[0]", lab.edge);
    await space.register("app", 1, { data: perAlloc("own") });
    const { ID } = await space.running("app");
    await page.goto(`/ui/allocations/${ID}/main`);
    await ours(page, "own[0]").click();
    const user = link(box(page, "Allocations"), ID.slice(0, 8));
    await user.waitFor();
    assert.ok(page.url().endsWith(`/dynamic/${id}@users`));
    await space.stop("app");
    await user.waitFor({ state: "detached" });

    await page.goBack();
    await ours(page, "own[0]").waitFor();
    await space.deleteHostVolume(id);
    await page.getByText("own[0] gone").waitFor();
    await stranger.hostVolume("own[0]");
    await page.reload();
    await page.getByText("own[0] gone").waitFor();
  }));

test("a job's pages show only its own troubles, and its note names the holder", async () => {
  const space = await namespaceCalled("own");
  await Promise.all([space.csiVolume("common"), space.hostVolume("only")]);
  const volumes = { c: shared("common", "csi"), h: shared("only", "host", "single-node-single-writer") };
  await space.register("a", 1, volumes);
  const holder = await space.running("a");
  await space.register("b", 1, { c: volumes.c, h: shared("absent") });
  await space.register("rival", 1, { h: volumes.h });
  await withPage(async (page) => {
    await page.goto("/ui/jobs/rival@own");
    await box(page, NOTE).getByText(`Allocation ${holder.ID} (a.app[0]`).waitFor();
    await page.goto("/ui/jobs/rival@own/app");
    await link(page, "held").click();
    await page.getByRole("dialog", { name: "only" }).waitFor();
  });
  for (const token of [lab.token, await space.token(readsJobs("own"))]) {
    await withPage(
      async (page) => {
        const map = page.waitForResponse(/_enrich\/v1\/volumes/);
        await page.goto("/ui/jobs/a@own/app");
        await (await map).finished();
        await ours(page, "h").waitFor();
        assert.equal(await box(page, "Volume Requirements").locator(".tag").count(), 0);
      },
      { token },
    );
  }
});

test("a system job gets a note, which leads to the fix and then goes", () =>
  withPage(async (page) => {
    const space = await namespaceCalled("system");
    await space.register("agent", 1, { h: shared("spool"), c: shared("disk", "csi") }, { Type: "system" });
    await page.goto("/ui/jobs/agent@system");
    await box(page, NOTE).getByText("disk: It does not exist.").waitFor();
    await link(box(page, NOTE), "spool").click();
    await page.getByRole("dialog", { name: "spool" }).getByText("Create it").waitFor();
    await page.goto("/ui/jobs/agent@system");
    await box(page, NOTE).waitFor();
    await space.api("DELETE", "job/agent");
    await box(page, NOTE).waitFor({ state: "detached" });
  }));

test("a dispatched job, whose ID has a slash, follows a change of token", async () => {
  const space = await namespaceCalled("dispatch");
  await space.register("task", 1, { data: perAlloc("work") }, { Type: "batch", ParameterizedJob: {} });
  const id = (await space.api("PUT", "job/task/dispatch", {})).DispatchedJobID;
  await withPage(async (page) => {
    await page.goto(`/ui/jobs/${encodeURIComponent(id)}@dispatch`);
    await link(box(page, NOTE), "work[0]").waitFor();
    await page.goto(`/ui/jobs/${encodeURIComponent(id)}@dispatch/app`);
    await link(page, "1 missing").waitFor();

    const other = await page.context().newPage();
    await other.goto("/_enrich/health");
    await other.evaluate(
      (secret) => localStorage.setItem("nomadTokenSecret", secret),
      await space.token(readsJobs("dispatch")),
    );
    await link(page, "1 missing").waitFor({ state: "detached" });
    await requirement(page, "work[0]").waitFor();
  });
});

test("a slow read puts other tabs' queries aside only for a moment", () =>
  withPage(async (page) => {
    await page.goto("/ui/jobs/talker@prod");
    await page.evaluate(() => {
      window.pauses = [];
      new BroadcastChannel("nomad-enrich-make-room").onmessage = ({ data }) => window.pauses.push(data);
    });
    const map = await page.context().newPage();
    await map.route("**/_enrich/v1/volumes*", () => {});
    await map.goto("/_enrich/");
    const pauses = await eventually(() => page.evaluate(() => window.pauses.length && window.pauses));
    assert.deepEqual([...new Set(pauses)], [100]);
  }));
