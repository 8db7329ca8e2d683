// Run from the project's root, so that it covers src/ui too.
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "fuzz/", "tests/clients/"] },
  js.configs.recommended,
  { files: ["src/ui/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/browser/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    rules: {
      eqeqeq: "error",
      // Names are users' text, and must never be parsed as markup.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
];
