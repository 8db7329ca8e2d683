// Corrects the volume links in Nomad's web UI.
//
// It reads the DOM and the API. Ember's nodes are only ever hidden, never moved or removed, so
// that Ember can go on updating them and everything can be undone.
(() => {
  "use strict";

  // Chained proxies each add the tag, and two copies would hide each other's links.
  if (document.documentElement.dataset.enrichLoaded) return;
  document.documentElement.dataset.enrichLoaded = "true";

  /**
   * @typedef {import("./api").Allocation} Allocation
   * @typedef {import("./api").Job} Job
   * @typedef {import("./api").User} User
   * @typedef {import("./api").VolumeMap} VolumeMap
   * @typedef {{ name: string, href: string }} Link
   *
   * @typedef {object} Patch
   * @property {Element} host Gains what `build` makes.
   * @property {string} key Changes whenever `build` would make something else.
   * @property {() => HTMLElement} build
   * @property {(child: ChildNode) => boolean} hides Picks the host's own children to hide.
   *
   * @typedef {() => Patch[]} Plan Looks at the DOM as it is now.
   */

  /**
   * @param {string} path
   * @param {Record<string, string>} [parameters]
   * @returns {string} The address in the region that the UI is showing.
   */
  function inRegion(path, parameters = {}) {
    const query = new URLSearchParams(parameters);
    const region = new URLSearchParams(location.search).get("region");
    if (region) query.set("region", region);
    return query.size ? `${path}?${query}` : path;
  }

  /** @returns {string | null} */
  const storedToken = () => localStorage.getItem("nomadTokenSecret");

  /**
   * @param {string} path
   * @param {Record<string, string>} [parameters]
   * @returns {Promise<unknown>}
   */
  async function read(path, parameters) {
    const token = storedToken();
    const response = await fetch(inRegion(path, parameters), { headers: token ? { "X-Nomad-Token": token } : {} });
    if (!response.ok) throw new Error(`${path} answered ${response.status}`);
    return response.json();
  }

  /**
   * @param {Record<string, string>} parameters
   * @returns {Promise<VolumeMap>}
   */
  const readMap = (parameters) => /** @type {Promise<VolumeMap>} */ (read("/_enrich/v1/volumes", parameters));

  /**
   * @param {Node | null | undefined} node
   * @returns {string}
   */
  const textOf = (node) => node?.textContent?.replace(/\s+/g, " ").trim() ?? "";

  /**
   * @param {string} tag
   * @param {...(Node | string)} children Strings become text, never markup.
   * @returns {HTMLElement}
   */
  function element(tag, ...children) {
    const made = document.createElement(tag);
    made.append(...children);
    return made;
  }

  /**
   * @param {Link} link
   * @returns {HTMLElement}
   */
  function anchor({ name, href }) {
    const made = element("a", name);
    made.setAttribute("href", href);
    // The row around it is clickable too.
    made.addEventListener("click", (event) => event.stopPropagation());
    return made;
  }

  /**
   * @param {Element | undefined} host
   * @param {Link | undefined} link
   * @returns {Patch[]} The link in place of all that `host` shows, but for a bold label.
   */
  function relink(host, link) {
    if (!host || !link) return [];
    return [{ host, key: JSON.stringify(link), build: () => anchor(link), hides: (child) => child.nodeName !== "STRONG" }];
  }

  /**
   * @param {string} heading
   * @returns {Element | null} The body of the box with this heading.
   */
  function section(heading) {
    const head = [...document.querySelectorAll(".boxed-section-head")].find((head) => textOf(head) === heading);
    return head?.parentElement?.querySelector(":scope > .boxed-section-body") ?? null;
  }

  /**
   * @param {string} heading
   * @param {...string} columns
   * @returns {Element[][]} For each row of that box's table, the cells of these columns.
   */
  function cells(heading, ...columns) {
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
  function linksTo(parent, path) {
    const links = [...(parent?.querySelectorAll("a") ?? [])];
    return links.some((link) => !link.closest("[data-enrich]") && `${link.pathname}/`.startsWith(`${path}/`));
  }

  /**
   * @param {string} id
   * @returns {Promise<Map<string, Link>>} By alias.
   */
  async function volumeLinks(id) {
    const allocation = /** @type {Allocation} */ (await read(`/v1/allocation/${encodeURIComponent(id)}`));
    const volumes = Object.entries(allocation.ResolvedVolumes ?? {});
    // Only the map knows whether a host volume is dynamic, and so has a page of its own.
    const needsMap = volumes.some(([, volume]) => volume.Type === "host");
    const view = { namespace: allocation.Namespace, node: allocation.NodeID };
    const map = needsMap ? await readMap(view).catch(() => null) : null;

    const links = new Map();
    for (const [alias, { Type, VolumeName, UIPath }] of volumes) {
      const row = map?.Volumes.find(
        (row) => row.Type === Type && row.VolumeName === VolumeName && row.NodeID === allocation.NodeID,
      );
      const href = row?.UIPath ?? UIPath;
      if (href && (map || Type !== "host")) links.set(alias, { name: VolumeName, href });
    }
    return links;
  }

  /**
   * @param {string} id
   * @returns {Promise<Plan>} For an allocation's page and its tasks' pages.
   */
  async function allocationPlan(id) {
    const links = await volumeLinks(id);
    const path = `/ui/allocations/${id}`;
    /** @type {(item: Element) => string} */
    const aliasOf = (item) => textOf(item.querySelector("strong")).replace(/ ?:$/, "");
    return () => {
      if (!linksTo(document.querySelector(".tabs.is-subnav"), path)) return [];
      const items = cells("Tasks", "Volumes").flatMap(([cell]) => [...cell.querySelectorAll("li")]);
      return [
        ...items.flatMap((item) => relink(item, links.get(aliasOf(item)))),
        ...cells("Volumes", "Name", "Client Source").flatMap(([alias, source]) => relink(source, links.get(textOf(alias)))),
      ];
    };
  }

  /**
   * @param {User[]} users
   * @returns {HTMLElement}
   */
  function userTable(users) {
    const head = element("tr", ...["ID", "Name", "Status", "Job", "Mounted at"].map((name) => element("th", name)));
    const rows = users.map((user) => {
      const link = anchor({ name: user.ID.slice(0, 8), href: inRegion(`/ui/allocations/${user.ID}`) });
      const mounts = user.Mounts.map((mount) => mount.Destination).join(", ");
      return element("tr", ...[link, user.Name, user.ClientStatus, user.JobID, mounts].map((cell) => element("td", cell)));
    });
    const table = element("table", element("thead", head), element("tbody", ...rows));
    table.className = "table";
    return table;
  }

  /**
   * @param {string} id
   * @param {string} namespace
   * @returns {Promise<Plan>} Adds the users that Nomad leaves out.
   */
  async function hostVolumePlan(id, namespace) {
    const { Volumes } = await readMap({ namespace, volume: id });
    const users = Volumes.find((row) => row.VolumeID === id)?.Allocations ?? [];
    return () => {
      const host = section("Allocations");
      if (!host || !textOf(document.querySelector(".inline-definitions")).includes(id)) return [];
      const unlisted = users.filter((user) => !linksTo(host, `/ui/allocations/${user.ID}`));
      /** @type {(child: ChildNode) => boolean} */
      const hides = (child) => child instanceof Element && child.matches(".empty-message");
      return unlisted.length ? [{ host, key: JSON.stringify(unlisted), build: () => userTable(unlisted), hides }] : [];
    };
  }

  /**
   * @param {string} id
   * @param {string} namespace
   * @param {string} groupName
   * @returns {Promise<Plan>}
   */
  async function taskGroupPlan(id, namespace, groupName) {
    const job = /** @type {Job} */ (await read(`/v1/job/${encodeURIComponent(id)}`, { namespace }));
    const requests = Object.entries(job.TaskGroups.find((group) => group.Name === groupName)?.Volumes ?? {});
    const href = inRegion("/_enrich/", { namespace, job: id });
    /** @type {(link: HTMLAnchorElement) => boolean} */
    const isThisGroup = (link) => {
      const [, , , jobPart = "", groupPart] = link.pathname.split("/").map(decodeURIComponent);
      return groupPart === groupName && [id, `${id}@${namespace}`].includes(jobPart);
    };
    return () => {
      if (![...document.querySelectorAll("a")].filter((link) => link.closest(".breadcrumb")).some(isThisGroup)) return [];
      return cells("Volume Requirements", "Name").flatMap(([cell]) => {
        const shown = originalText(cell);
        const isPerAlloc = requests.some(([alias, request]) => request.PerAlloc && [alias, request.Name].includes(shown));
        return isPerAlloc ? relink(cell, { name: shown, href }) : [];
      });
    };
  }

  /** @returns {Promise<Plan> | null} */
  function planForAddress() {
    const [, , area, ...parts] = location.pathname.replace(/\/$/, "").split("/").map(decodeURIComponent);
    /** @type {(part: string) => [string, string]} */
    const withNamespace = (part) => {
      const at = part.lastIndexOf("@");
      const named = new URLSearchParams(location.search).get("namespace") ?? "default";
      return at < 0 ? [part, named] : [part.slice(0, at), part.slice(at + 1)];
    };
    if (area === "allocations" && [1, 2].includes(parts.length) && parts[1] !== "fs") return allocationPlan(parts[0]);
    if (area === "storage" && parts.length === 3 && parts[1] === "dynamic") return hostVolumePlan(...withNamespace(parts[2]));
    // The job's own tabs have addresses of the same form, but no table of volumes.
    if (area === "jobs" && parts.length === 2 && section("Volume Requirements")) {
      return taskGroupPlan(...withNamespace(parts[0]), parts[1]);
    }
    return null;
  }

  /** @type {Map<Element, { key: string, added: HTMLElement }>} */
  const applied = new Map();
  /** @type {WeakMap<Node, string>} What a blanked text node said. */
  const blanked = new WeakMap();

  /**
   * @param {Element} host
   * @returns {string} What Nomad itself has written there.
   */
  function originalText(host) {
    const own = [...host.childNodes].filter((child) => child !== applied.get(host)?.added && !(child instanceof Comment));
    return own.map((child) => child.textContent || blanked.get(child)).join("").replace(/\s+/g, " ").trim();
  }

  /**
   * @param {ChildNode} node
   * @param {boolean} isHidden
   * @returns {void}
   */
  function setHidden(node, isHidden) {
    if (node instanceof HTMLElement) {
      node.style.display = isHidden ? "none" : "";
    } else if (node instanceof Text && isHidden && node.data.trim()) {
      blanked.set(node, node.data);
      node.data = "";
    } else if (node instanceof Text && !isHidden && !node.data) {
      node.data = blanked.get(node) ?? "";
    }
  }

  /**
   * Makes the DOM show these patches and no others.
   * @param {Patch[]} patches
   * @returns {void}
   */
  function show(patches) {
    for (const [host, { key, added }] of applied) {
      if (added.parentNode === host && patches.some((patch) => patch.host === host && patch.key === key)) continue;
      added.remove();
      host.childNodes.forEach((child) => setHidden(child, false));
      applied.delete(host);
    }
    for (const { host, key, build, hides } of patches) {
      const added = applied.get(host)?.added ?? host.appendChild(build());
      added.dataset.enrich = "";
      applied.set(host, { key, added });
      [...host.childNodes].filter((child) => child !== added && hides(child)).forEach((child) => setHidden(child, true));
    }
  }

  /** @type {{ address: string, token: string | null, isAsked: boolean, plan: Plan | null }} */
  let page = { address: "", token: null, isAsked: false, plan: null };

  /** @returns {void} */
  function update() {
    try {
      // `nomad ui -authenticate` signs in after the page has loaded.
      const [address, token] = [inRegion(location.pathname), storedToken()];
      if (address !== page.address || token !== page.token) page = { address, token, isAsked: false, plan: null };
      const current = page;
      const asked = current.isAsked ? null : planForAddress();
      current.isAsked ||= asked !== null;
      asked?.then(
        (plan) => {
          current.plan = plan;
          update();
        },
        () => {},
      );
      show(current.plan?.() ?? []);
    } catch {
      // An address or markup that we don't know: the page stays as Nomad drew it.
      show([]);
    }
    observer.takeRecords();
  }

  // Observers run before the browser paints, so the last page's names are never seen.
  const observer = new MutationObserver(update);
  observer.observe(document.body, { childList: true, characterData: true, subtree: true, attributeFilter: ["href"] });
  addEventListener("popstate", update);
  update();
})();
