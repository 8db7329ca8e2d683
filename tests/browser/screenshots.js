// Draws the pictures in docs/images.

import { box, browser, lab, link, ours, withPage } from "./session.js";

const save = (target, name) => target.screenshot({ path: `../../docs/images/${name}.png` });

await withPage(
  async (page) => {
    await page.goto(`${lab.stock}/ui/allocations/${lab.web[1]}`);
    await link(page, "webdata[1]").waitFor();
    await save(box(page, "Tasks"), "allocation-before");
    await page.goto(`/ui/allocations/${lab.web[1]}`);
    await ours(page, "data[1]").waitFor();
    await save(box(page, "Tasks"), "allocation-after");

    await page.goto(`/ui/allocations/${lab.web[1]}/main`);
    await ours(page, "data[1]").waitFor();
    await save(box(page, "Volumes"), "task");
    await page.goto("/ui/jobs/web@prod/app");
    await page.getByText("webdata[0…1]").waitFor();
    await save(box(page, "Volume Requirements"), "task-group");
    await page.goto(`/ui/storage/volumes/dynamic/${lab.dynamic[1]}@prod`);
    await page.locator("table[data-enrich]").waitFor();
    await save(box(page, "Allocations"), "host-volume");

    await page.goto("/ui/jobs/db@prod");
    await save(box(page, "A volume keeps this job"), "job");

    await page.goto("/_enrich/?namespace=prod");
    await page.locator(".line").first().waitFor();
    await page.setViewportSize({ width: 1100, height: 980 });
    await save(page, "map");
    await page.getByRole("button", { name: "webdata[1] in-use" }).click();
    await page.getByText("node_attach_driver").waitFor();
    await save(page, "map-details");
  },
  { viewport: { width: 1300, height: 1100 } },
);
await browser.close();
