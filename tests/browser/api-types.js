// Prints src/ui/api.d.ts, from the OpenAPI description at the address given.

import { compile } from "json-schema-to-typescript";

const response = await fetch(process.argv[2]);
// The generator knows JSON Schema's place for shared types, and not OpenAPI's.
const text = (await response.text()).replaceAll("#/components/schemas/", "#/$defs/");
const { schemas } = JSON.parse(text, (key, value) => (key === "description" ? undefined : value)).components;
const types = await compile({ $defs: schemas }, "Schemas", {
  bannerComment: "// Made from the OpenAPI description by `UPDATE=1 scripts/test the_pages_types`. Don't edit it.",
  additionalProperties: false,
  unreachableDefinitions: true,
  style: { printWidth: 120 },
});
process.stdout.write(types);
