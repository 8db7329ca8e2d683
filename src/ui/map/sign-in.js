// Says why the map is refused, and takes a token. Nomad's own page can hide its form.

import { TOKEN_KEY, address, hasStatus, read, token } from "../shared/nomad.js";
import { element } from "../shared/dom.js";
import { byId, notice } from "./widgets.js";

/** @type {{ secret: string | null, isInvalid: boolean }} */
let verdict = { secret: null, isInvalid: false };

/**
 * @param {string} cause The proxy's words.
 * @param {() => void} redraw Called when Nomad has said more about the token.
 * @returns {HTMLElement}
 */
export function refusalNotice(cause, redraw) {
  // No Nomad token would help against a gateway.
  if (cause.includes("--credential-header")) return notice("error", "The proxy could not get through to Nomad", cause);
  const secret = token();
  const link = element(
    "a",
    { href: `${address("/ui/settings/tokens")}#sign-in` },
    secret ? "change it in Nomad's UI" : "sign in to Nomad's UI",
  );
  const elsewhere = ["Enter a token here, or ", link, "."];
  if (!secret) return notice("info", "You are not signed in", ...elsewhere);
  if (verdict.secret !== secret) {
    const current = (verdict = /** @type {typeof verdict} */ ({ secret, isInvalid: false }));
    read("/v1/acl/token/self").catch((error) => {
      // Older versions refuse with a 500.
      current.isInvalid = hasStatus(error, 401, 403, 404) || (hasStatus(error, 500) && /token/i.test(error.message));
      redraw();
    });
  }
  return verdict.isInvalid
    ? notice("error", "This token is invalid or has expired", ...elsewhere)
    : notice("error", "This token may not read the map", `${cause}. `, ...elsewhere);
}

/**
 * @param {() => void} onChange
 * @returns {void}
 */
export function startSignIn(onChange) {
  const form = /** @type {HTMLFormElement} */ (byId("sign-in"));
  const input = /** @type {HTMLInputElement} */ (form.elements.namedItem("token"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    localStorage.setItem(TOKEN_KEY, input.value.trim());
    form.reset();
    form.hidden = true;
    onChange();
  });
  byId("change-token").addEventListener("click", () => {
    form.hidden = false;
    input.focus();
  });
  addEventListener("storage", onChange);
}
