// Offers this browser as a device to the TVM proxy that served the page.

import { messageOf } from "./runtime.js";

/** @import { Report, Start } from "./worker.js" */

/** The proxy drops a connection that sends much longer messages. */
const LONGEST_MESSAGE = 1 << 20;
/** How long to wait, in milliseconds, before dialling again if no client came. */
const PAUSE = 1000;

/**
 * @param {string} id
 * @param {string} text
 */
function show(id, text) {
  /** @type {HTMLElement} */ (document.getElementById(id)).textContent = text;
}

/**
 * Waits for one client, and serves it until either side is done.
 * @param {URL} proxy
 * @param {Start} start
 * @returns {Promise<{served: boolean, failure: string}>}
 */
function serveOne(proxy, start) {
  const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  const socket = new WebSocket(proxy);
  socket.binaryType = "arraybuffer";
  let replies = -1; // The first thing sent is the hello.
  return new Promise((resolve) => {
    const end = (failure = "") => {
      socket.onmessage = socket.onclose = worker.onmessage = null;
      worker.terminate();
      socket.close();
      resolve({ served: replies > 0, failure });
    };
    socket.onopen = () => worker.postMessage(start);
    socket.onmessage = ({ data }) => worker.postMessage(data, [data]);
    socket.onclose = () => end(replies < 0 ? `cannot reach the proxy at ${proxy}` : "");
    worker.onerror = (event) => end(event.message ?? "worker.js did not load");
    worker.onmessage = (/** @type {MessageEvent<Report>} */ { data }) => {
      if ("ended" in data) return end(data.ended);
      for (let at = 0; at < data.bytes.length; at += LONGEST_MESSAGE) {
        socket.send(data.bytes.subarray(at, at + LONGEST_MESSAGE));
      }
      replies += 1;
      if (replies < 2) show("state", replies ? "Serving a client" : "Waiting for a client");
    };
  });
}

async function join() {
  const key = new URLSearchParams(location.search).get("key") ?? "browser";
  show("key", key);
  if (!/^[\w.-]{1,100}$/.test(key)) throw new Error("a key is 1 to 100 letters, digits, dots, dashes or underscores");
  const response = await fetch(new URL("opgauge.wasm", import.meta.url));
  if (!response.ok) throw new Error(`opgauge.wasm did not load: HTTP status ${response.status}`);
  const module = await WebAssembly.compile(await response.arrayBuffer());
  const proxy = new URL(`${location.protocol.replace("http", "ws")}//${location.host}/ws`);
  for (let sessions = 0; ; ) {
    const { served, failure } = await serveOne(proxy, { module, key });
    show("state", "Connecting");
    if (failure) show("failure", failure);
    if (served) show("sessions", String(++sessions));
    else await new Promise((resolve) => setTimeout(resolve, PAUSE));
  }
}

join().catch((thrown) => {
  show("state", "Stopped");
  show("failure", messageOf(thrown));
});
