// Usage: node perfetto_engine.cjs FOLDER
// Hosts the web worker in which Perfetto's page runs its trace processor. Requests come on stdin, replies go to stdout.
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const read = (name) => fs.readFileSync(path.join(process.argv[2], name));

class XMLHttpRequest {
  open(_method, name) {
    this.response = read(name);
  }
  send() {}
}

const quiet = { log() {}, warn() {}, error: console.error };
const worker = { XMLHttpRequest, Uint8Array, TextDecoder, performance, crypto, setTimeout, console: quiet };
Object.assign(worker, { self: worker, WorkerGlobalScope: Object, location: { href: "file:///" } });
vm.runInNewContext(read("engine_bundle.js").toString(), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
// The engine finishes starting in a promise.
setImmediate(() => port.onmessage({ data: fs.readFileSync(0) }));
