#!/usr/bin/env node
// The WebAssembly build as a worker: opgauge run --backend worker:FOLDER/node.js

import { readFileSync } from "node:fs";
import process from "node:process";

import { Runtime, messageOf } from "./runtime.js";

/** @param {unknown} [failure] */
function close(failure) {
  if (failure) {
    process.stderr.write(`${messageOf(failure)}\n`);
    process.exitCode = 1;
  }
  process.stdin.destroy();
}

try {
  const runtime = new Runtime(await WebAssembly.compile(readFileSync(new URL("opgauge.wasm", import.meta.url))));
  runtime.register("file.read", (path) => readFileSync(String(path)), { offered: false });
  const session = runtime.serve({ send: (bytes) => void process.stdout.write(bytes), close });
  process.stdin.on("data", session.receive).on("end", session.end);
  process.stdout.on("error", session.end);
} catch (thrown) {
  close(thrown);
}
