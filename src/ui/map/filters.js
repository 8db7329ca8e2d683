// The page's state, which lives in its address, and the form that changes it.

import { address } from "../shared/nomad.js";
import { byId, naturalOrder } from "./widgets.js";

const CONTROLS = ["namespace", "job", "node", "status", "search", "view"];

const filterForm = /** @type {HTMLFormElement} */ (byId("filters"));

/** @type {(name: string) => HTMLInputElement | HTMLSelectElement} */
export const control = (name) => /** @type {HTMLInputElement} */ (filterForm.elements.namedItem(name));

/** @type {(name: string) => string} */
export const filter = (name) =>
  new URLSearchParams(location.search).get(name)?.trim() || (name === "namespace" ? "*" : "");

/** @returns {string} The key of the row whose panel is open. */
export const openKey = () => new URLSearchParams(location.search).get("open") ?? "";

/**
 * @param {Element} parent
 * @param {Iterable<string>} values
 * @returns {void}
 */
export function addOptions(parent, values) {
  const known = new Set([...parent.querySelectorAll("option")].map((option) => option.value));
  [...new Set(values)]
    .filter((value) => !known.has(value))
    .sort(naturalOrder)
    .forEach((value) => parent.append(new Option(value, value)));
}

/** @returns {void} */
function fillForm() {
  addOptions(control("namespace"), [filter("namespace")]);
  CONTROLS.filter((name) => control(name).value.trim() !== filter(name)).forEach(
    (name) => (control(name).value = filter(name)),
  );
}

let onNavigate = () => {};

/**
 * Goes to what the form says, with these changes.
 * @param {Record<string, string>} changes
 * @param {string} [cause] Steps of one search share one entry in the history.
 * @returns {void}
 */
export function go(changes, cause = "") {
  const typed = Object.fromEntries(CONTROLS.map((name) => [name, control(name).value.trim()]));
  const wanted = { ...typed, open: openKey(), ...changes };
  if (Object.entries(wanted).every(([name, value]) => value === (name === "open" ? openKey() : filter(name)))) return;
  history[cause === "search" && history.state?.cause === cause ? "replaceState" : "pushState"](
    { cause },
    "",
    address("/_enrich/", wanted),
  );
  fillForm();
  onNavigate();
}

/** Going back takes a moment, in which a second Escape would go back again. */
let isGoingBack = false;

/** @returns {void} */
export function closePanel() {
  if (history.state?.cause !== "open") return go({ open: "" });
  if (!isGoingBack) history.back();
  isGoingBack = true;
}

/**
 * @param {() => void} onChange
 * @returns {void}
 */
export function startFilters(onChange) {
  onNavigate = onChange;
  // A field that loses focus to a click reports its change first. Acting on that would move what is being clicked.
  let [isPressed, isPutOff] = [false, false];
  const release = () => {
    if (isPutOff) go({});
    [isPressed, isPutOff] = [false, false];
  };
  addEventListener("pointerdown", () => (isPressed = true), true);
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => setTimeout(release), true);
  filterForm.addEventListener("change", (event) =>
    isPressed && event.target instanceof HTMLInputElement ? (isPutOff = true) : go({}),
  );
  control("search").addEventListener("input", () => go({}, "search"));
  filterForm.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("popstate", () => {
    isGoingBack = false;
    fillForm();
    onChange();
  });
  fillForm();
}
