// Reads the map and an allocation's field through the generated types.

import createClient from "openapi-fetch";
import type { paths } from "./generated/schema.js";

declare const process: { argv: string[] };

const client = createClient<paths>({ baseUrl: process.argv[2], headers: { "X-Nomad-Token": process.argv[3] } });
const namespace = "prod";

const map = await client.GET("/_enrich/v1/volumes", {
  params: { query: { namespace, status: ["missing", "in-use"] } },
});
map.data?.Volumes.forEach((row) => console.log(row.VolumeName, row.Status));

const list = await client.GET("/v1/job/{id}/allocations", { params: { path: { id: "web" }, query: { namespace } } });
list.data?.forEach((each) => console.log(each.Name.trim(), each.ResolvedVolumes?.data.VolumeName));

const metrics = await client.GET("/_enrich/v1/volumes/metrics", { params: { query: { namespace } }, parseAs: "text" });
console.log(metrics.data?.split(" ")[2]);
