import assert from "node:assert/strict";
import { after, test } from "node:test";
import { box, browser, lab, link, ours, withPage } from "./session.js";

after(() => browser.close());

const hasDynamicVolumes = lab.dynamic.length > 0;
const allocation = (id) => `/ui/allocations/${id}`;
const shown = async (locator) => (await locator.innerText()).replace(/\s+/g, " ");

async function assertCsiPage(page, name, query = "") {
  await page.getByRole("heading", { name, exact: true, level: 1 }).waitFor();
  assert.ok(decodeURIComponent(page.url()).endsWith(`/${name}@prod${query}`), page.url());
  // It tells a decoy apart. The namespace would too, but is drawn only after another request.
  await page.locator(".inline-definitions", { hasText: `External ID ${name}` }).waitFor();
}

test("without the script, Nomad's UI has the faults that it corrects", () =>
  withPage(async (page) => {
    await page.goto(lab.stock + allocation(lab.web[1]));
    await link(page, "webdata[1]").waitFor();
    assert.match(await shown(box(page, "Tasks")), /static ?: data /);
    assert.equal(await link(page, "data[1]").count(), 0);

    for (const [id, name] of [
      [lab.old, "before[0]"],
      [lab.stopped, "paused[0]"],
    ]) {
      await page.goto(lab.stock + allocation(id));
      assert.doesNotMatch(await link(page, name).getAttribute("href"), /@prod/);
    }
    if (!hasDynamicVolumes) return;
    await page.goto(`${lab.stock}/ui/storage/volumes/dynamic/${lab.dynamic[1]}@prod`);
    await page.getByText("No allocations are making use of this volume").waitFor();
    await page.goto(`${lab.stock}/ui/jobs/web@prod/app`);
    await link(box(page, "Volume Requirements"), "csi").click();
    await page.waitForURL(/\/ui\/storage/);
    assert.doesNotMatch(page.url(), /webdata/);
  }));

for (const [name, end] of [
  ["an allocation's", ""],
  ["a task's", "/main"],
]) {
  test(`each link on ${name} page lands on the right volume`, () =>
    withPage(async (page) => {
      const follow = async (id, name) => {
        await page.goto(allocation(id) + end);
        await ours(page, name).waitFor();
        assert.equal(await link(page, name).count(), 1);
        await ours(page, name).click();
      };
      for (const [id, name] of [
        [lab.web[1], "webdata[1]"],
        [lab.old, "before[0]"],
        [lab.stopped, "paused[0]"],
      ]) {
        await follow(id, name);
        await assertCsiPage(page, name);
      }
      await follow(lab.web[1], "data[1]");
      await page.waitForURL(`**/ui/clients/${lab.node}`);
      await box(page, "Host Volumes").getByText("data[1]", { exact: true }).waitFor();
      if (!hasDynamicVolumes) return;
      await follow(lab.web[1], "scratch[1]");
      await page.getByRole("heading", { name: "scratch[1]" }).waitFor();
      assert.ok(page.url().endsWith(`/dynamic/${lab.dynamic[1]}@prod`));
    }));
}

if (hasDynamicVolumes) {
  test("a dynamic host volume lists its user", () =>
    withPage(async (page) => {
      await page.goto(`/ui/storage/volumes/dynamic/${lab.dynamic[1]}@prod`);
      const user = link(box(page, "Allocations"), lab.web[1].slice(0, 8));
      await user.waitFor();
      assert.doesNotMatch(await shown(box(page, "Allocations")), /No Allocations|web\.app\[0\]/);
      await user.click();
      await page.waitForURL(`**${allocation(lab.web[1])}`);
    }));
}

test("a task group shows its volumes' indexes and troubles, and links each", () =>
  withPage(async (page) => {
    await page.goto("/ui/jobs/web@prod/app");
    await ours(page, "static").waitFor();
    await box(page, "Volume Requirements").getByText("webdata[0…1]", { exact: true }).waitFor();
    assert.equal(
      await ours(page, "shared").and(page.locator(":not(.tag)")).getAttribute("href"),
      `/ui/clients/${lab.node}`,
    );
    await ours(page, "csi").click();
    await page.waitForURL("**/_enrich/?namespace=prod&job=web");
    await page.getByRole("button", { name: "webdata[3] idle" }).waitFor();
    await page.goto("/ui/jobs/db@prod/app");
    await box(page, "Volume Requirements").getByText("data[0…3] 1 missing, shared").waitFor();
  }));

test("it follows navigation inside the app and never shows another page's names", () =>
  withPage(async (page) => {
    await page.goto("/ui/jobs/web@prod/app");
    await ours(page, "static").waitFor();
    await page.evaluate(() => {
      window.namesFitTitle = new Set();
      const look = () => {
        const index = document.querySelector("h1.title")?.textContent.match(/web\.app(\[\d\])/)?.[1];
        const names = [...document.querySelectorAll("a[data-enrich]")].map((link) => link.textContent);
        names
          .filter((name) => index && name.includes("["))
          .forEach((name) => window.namesFitTitle.add(name.endsWith(index)));
        requestAnimationFrame(look);
      };
      look();
    });
    await link(page, lab.web[0].slice(0, 8)).click();
    await ours(page, "data[0]").waitFor();
    await page.locator(".breadcrumb a[href$='/app']").click();
    await link(page, lab.web[1].slice(0, 8)).click();
    await ours(page, "data[1]").waitFor();
    // Straight from one allocation to another, where Ember reuses its elements.
    for (const [steps, name] of [
      [-2, "data[0]"],
      [2, "data[1]"],
      [-2, "data[0]"],
    ]) {
      await page.evaluate((steps) => history.go(steps), steps);
      await ours(page, name).waitFor();
    }
    await link(box(page, "Tasks"), "main").click();
    await box(page, "Volumes").getByRole("link", { name: "data[0]", exact: true }).waitFor();
    assert.deepEqual(await page.evaluate(() => [...window.namesFitTitle]), [true]);
  }));

test("links lead into the region that is being shown", () =>
  withPage(async (page) => {
    await page.goto(`${lab.remote}${allocation(lab.old)}?region=global`);
    await ours(page, "before[0]").click();
    await assertCsiPage(page, "before[0]", "?region=global");
    await page.goto(`${lab.remote}/ui/jobs/web@prod/app?region=global`);
    await ours(page, "csi").click();
    await page.getByRole("button", { name: "webdata[0] in-use" }).click();
    await link(page, "Open in Nomad").click();
    await assertCsiPage(page, "webdata[0]", "?region=global");
  }));

test("links are corrected after signing in with a one-time token, as `nomad ui -authenticate` does", () =>
  withPage(
    async (page) => {
      const made = await page.request.post("/v1/acl/token/onetime", { headers: { "X-Nomad-Token": lab.token } });
      const secret = (await made.json()).OneTimeToken.OneTimeSecretID;
      await page.goto(`${allocation(lab.web[1])}?ott=${secret}`);
      await ours(page, "data[1]").waitFor();
    },
    { token: "" },
  ));

test("links work by keyboard and middle click", () =>
  withPage(async (page) => {
    await page.goto(allocation(lab.web[0]));
    const [tab] = await Promise.all([
      page.context().waitForEvent("page"),
      ours(page, "webdata[0]").click({ button: "middle" }),
    ]);
    await assertCsiPage(tab, "webdata[0]");
    await ours(page, "webdata[0]").press("Enter");
    await assertCsiPage(page, "webdata[0]");
  }));

test("it asks little, is idle with the page, and keeps markup as text", () =>
  withPage(async (page) => {
    await page.goto(allocation(lab.web[0]));
    // Ember may still redraw the row while the page loads.
    for (let tries = 0, isKept = false; !isKept; tries++) {
      assert.ok(tries < 3, "the link is drawn again and again");
      const drawn = await ours(page, "data[0]").elementHandle();
      await page.waitForTimeout(4000);
      isKept = await drawn.evaluate((link) => link.isConnected);
    }
    assert.equal(page.asked.filter((url) => url.includes("/_enrich/v1/")).length, 0);

    await page.goto(allocation(lab.markup));
    await ours(page, lab.markupName).waitFor();
    assert.equal(await page.locator("img[src=x]").count(), 0);
  }));

test("null leaves the page as Nomad drew it", () =>
  withPage(async (page) => {
    const tasks = async (origin) => {
      await page.goto(origin + allocation(lab.web[0]));
      await link(page, "webdata[0]").waitFor();
      await page.waitForTimeout(1500);
      return (await box(page, "Tasks").locator("li").allInnerTexts()).sort();
    };
    const stock = await tasks(lab.stock);
    await page.route(`**/v1/allocation/${lab.web[0]}`, async (route) => {
      const response = await route.fetch();
      await route.fulfill({ response, json: { ...(await response.json()), ResolvedVolumes: null } });
    });
    assert.deepEqual(await tasks(lab.proxy), stock);
    assert.equal(await box(page, "Tasks").locator("[data-enrich]").count(), 0);
  }));

test("the menu, the storage page and a job that cannot be placed lead to the map", () =>
  withPage(async (page) => {
    await page.goto("/ui/jobs/db@prod");
    const banner = box(page, "A volume keeps this job from being placed");
    await banner.waitFor();
    assert.equal(await shown(banner.locator("ul")), "data[3]: It does not exist.");
    await link(banner, "data[3]").click();
    await page.getByRole("dialog", { name: "data[3]" }).getByText("Create it").waitFor();

    await page.goto(hasDynamicVolumes ? "/ui/storage" : "/ui/csi/volumes");
    await link(page.locator("section.section"), "Volume map").waitFor();
    await link(page.locator("aside.menu"), "Volume map").click();
    await page.getByRole("heading", { name: "Volume map" }).waitFor();
  }));

test("a token that may not open a node or host volume gets the name, and no link", () =>
  withPage(
    async (page) => {
      const refused = page.waitForResponse((response) => response.url().includes("type=host"));
      await page.goto(allocation(lab.web[1]));
      await refused;
      await box(page, "Tasks").getByText("data[1]", { exact: true }).waitFor();
      assert.deepEqual(await box(page, "Tasks").locator("li a:visible").allInnerTexts(), ["webdata[1]"]);
      await ours(page, "webdata[1]").click();
      await page.getByRole("heading", { name: "webdata[1]", exact: true, level: 1 }).waitFor();
    },
    { token: lab.narrowToken },
  ));

if (hasDynamicVolumes) {
  test("names come at once, failed reads are tried again, and a deleted volume is gone", () =>
    withPage(async (page) => {
      let isBroken = true;
      await page.route(/type=host|_enrich\/v1/, (route) =>
        isBroken ? route.fulfill({ status: 502 }) : route.continue(),
      );
      await page.goto(allocation(lab.web[1]));
      await box(page, "Tasks").getByText("scratch[1]", { exact: true }).waitFor();
      assert.equal(await link(page, "scratch[1]").count(), 0);
      isBroken = false;
      await ours(page, "scratch[1]").waitFor();

      isBroken = true;
      await ours(page, "scratch[1]").click();
      await page.getByText("It could not be checked whether").waitFor();
      assert.doesNotMatch(await shown(box(page, "Allocations")), /No Allocations/);
      isBroken = false;
      await link(box(page, "Allocations"), lab.web[1].slice(0, 8)).waitFor();

      await page.goto(allocation(lab.removed));
      await box(page, "Tasks").getByText("once[0] gone").waitFor();
    }));
}

test("the job list, logs and exec work through the proxy with no new console error", async () => {
  const tour = (origin) =>
    withPage(async (page) => {
      await page.goto(`${origin}/ui/jobs?namespace=*`);
      await page.getByRole("link", { name: "talker" }).waitFor();
      await page.goto(`${origin}${allocation(lab.talker)}/main/logs`);
      await page.getByText("hello from the task").waitFor();

      let output = "";
      page.on("websocket", (socket) => {
        assert.ok(socket.url().includes(new URL(origin).host));
        socket.on("framereceived", ({ payload }) => (output += atob(JSON.parse(payload).stdout?.data ?? "")));
      });
      await page.goto(`${origin}/ui/exec/talker/app/main?allocation=${lab.talker.slice(0, 8)}&namespace=prod`);
      await page.locator(".task-item").first().waitFor();
      const terminal = page.locator(".xterm-helper-textarea");
      for (let tries = 0; !output.includes("answer-42"); tries++) {
        assert.ok(tries < 30, `the terminal printed ${output}`);
        if (output) await terminal.pressSequentially("echo answer-$((6*7))");
        await terminal.press("Enter");
        await page.waitForTimeout(1000);
      }
      return page.errors.map((error) => error.replaceAll(origin, ""));
    });
  const direct = new Set(await tour(lab.nomad));
  const added = (await tour(lab.proxy)).filter((error) => !direct.has(error));
  // The UI's own errors depend on when a page is left, so ours are those that come again.
  const again = added.length ? await tour(lab.proxy) : [];
  assert.deepEqual(
    added.filter((error) => again.includes(error)),
    [],
  );
});
