// Usage: uploads.js URL COUNT SIZE. Posts on one HTTP/2 connection, and prints each answer.
// Like a browser, and unlike hyper's client, Node.js sends a little of each body in turn.

import { connect } from "node:http2";
import { text } from "node:stream/consumers";

const [url, count, size] = process.argv.slice(2);
const session = connect(url, { maxSessionMemory: 1000 });
const body = Buffer.alloc(Number(size), " ");
const post = () => text(session.request({ ":method": "POST", ":path": "/v1/jobs", "content-length": size }).end(body));
console.log((await Promise.all(Array.from({ length: Number(count) }, post))).join("\n"));
session.close();
