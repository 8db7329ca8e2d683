// Chromium, pointed at the test cluster.

import { chromium } from "playwright-core";
import { lab, onPath } from "./lab.js";

export { lab };

export const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? onPath("chromium", "chromium-browser"),
  // People have this cache, and Playwright turns it off.
  ignoreDefaultArgs: ["--disable-back-forward-cache"],
  args: [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    // Nothing may leave loopback, whatever a page asks for.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});

/** Runs `use` on a fresh, signed-in page. `page.errors` and `page.asked` record what happens. */
export async function withPage(
  use,
  { token = lab.token, viewport = { width: 1400, height: 1000 }, baseURL = lab.proxy } = {},
) {
  const context = await browser.newContext({ viewport, baseURL, ignoreHTTPSErrors: true });
  context.setDefaultTimeout(45_000);
  if (token) await context.addInitScript((secret) => localStorage.setItem("nomadTokenSecret", secret), token);
  const page = Object.assign(await context.newPage(), { errors: [], asked: [] });
  page.on("console", (message) => message.type() === "error" && page.errors.push(message.text()));
  page.on("pageerror", (error) => page.errors.push(error.message));
  page.on("dialog", (dialog) => page.errors.push(`a script ran: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => page.asked.push(request.url()));
  try {
    return await use(page);
  } finally {
    await context.close();
  }
}

/** Changes something, straight at Nomad. */
export async function nomad(method, path, body) {
  const response = await fetch(lab.nomad + path, {
    method,
    headers: { "X-Nomad-Token": lab.token },
    body: body && JSON.stringify(body),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(`${path}: ${text}`);
  return text && JSON.parse(text);
}

export const link = (parent, name) => parent.getByRole("link", { name, exact: true });

/** The link that the script has added. */
export const ours = (page, name) => link(page, name).and(page.locator("[data-enrich], [data-enrich] a"));

export const box = (page, heading) =>
  page.locator(".boxed-section", { has: page.locator(".boxed-section-head", { hasText: heading }) });
