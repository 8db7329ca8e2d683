// Finds things in what Nomad's UI has drawn.

/**
 * @param {Node | null | undefined} node
 * @returns {string}
 */
export const textOf = (node) => node?.textContent?.replace(/\s+/g, " ").trim() ?? "";

/**
 * @param {string} heading
 * @returns {Element | null} The body of the box with this heading.
 */
export function section(heading) {
  const head = [...document.querySelectorAll(".boxed-section-head")].find((head) => textOf(head) === heading);
  return head?.parentElement?.querySelector(":scope > .boxed-section-body") ?? null;
}

/**
 * @param {string} heading
 * @param {...string} columns
 * @returns {Element[][]} For each row of that box's table, the cells of these columns.
 */
export function cells(heading, ...columns) {
  const table = section(heading)?.querySelector("table");
  const names = [...(table?.querySelectorAll("thead th") ?? [])].map(textOf);
  const rows = [...(table?.querySelectorAll(":scope > tbody > tr") ?? [])];
  const picked = rows.map((row) => columns.map((column) => row.children[names.indexOf(column)]));
  return picked.filter((row) => row.every(Boolean));
}

/**
 * After Back, the address changes before the page does. Its links tell which page is drawn.
 * @param {ParentNode | null} parent
 * @param {string} path
 * @returns {boolean}
 */
export function linksTo(parent, path) {
  const links = [...(parent?.querySelectorAll("a") ?? [])];
  return links.some((link) => !link.closest("[data-enrich]") && `${link.pathname}/`.startsWith(`${path}/`));
}

/**
 * As `linksTo`, for a job or one of its groups.
 * @param {string} selector
 * @param {string} id
 * @param {string} namespace
 * @param {string} [group]
 * @returns {boolean}
 */
export function isJobDrawn(selector, id, namespace, group) {
  return [...document.querySelectorAll(`${selector} a`)].some((link) => {
    const [, , area, job = "", rest] = /** @type {HTMLAnchorElement} */ (link).pathname
      .split("/")
      .map(decodeURIComponent);
    return area === "jobs" && rest === group && [id, `${id}@${namespace}`].includes(job);
  });
}
