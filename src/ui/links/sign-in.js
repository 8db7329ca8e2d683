// Nomad's sign-in page takes the anonymous token for a user, and shows its form only after "Sign Out".

import { token } from "../shared/nomad.js";
import { textOf } from "./markup.js";

/** The map's link says so. Ember may drop it from the address. */
let wantsForm = location.hash === "#sign-in";

/** @returns {void} */
export function revealSignIn() {
  if (!wantsForm || token() || location.pathname !== "/ui/settings/tokens") return;
  const buttons = [...document.querySelectorAll("section.section button")];
  const signOut = buttons.find((button) => textOf(button) === "Sign Out");
  if (!(signOut instanceof HTMLElement)) return;
  wantsForm = false;
  signOut.click();
}
