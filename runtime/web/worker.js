// One session of the page, in a worker that the page can end even if a kernel never returns.

import { Crash, Runtime, messageOf } from "./runtime.js";
import { provideWebGpu } from "./webgpu.js";

/** @typedef {{module: WebAssembly.Module, key: string}} Start Then the page passes on what it receives. */
/** @typedef {{bytes: Uint8Array<ArrayBuffer>} | {ended: string}} Report `ended` says why, if it failed. */

/** @param {Report} report */
const tell = (report) => postMessage(report);

/**
 * An RPC packet that holds one exception, for when the runtime can no longer make it.
 * @param {string} message
 */
function exception(message) {
  const [EXCEPTION, COUNT, STRING] = [5, 1, 8];
  const text = new TextEncoder().encode(message);
  const head = [20 + text.length, 0, EXCEPTION, COUNT, STRING, text.length, 0];
  const packet = new Uint8Array(4 * head.length + text.length);
  head.forEach((word, index) => new DataView(packet.buffer).setUint32(4 * index, word, true));
  packet.set(text, 4 * head.length);
  return packet;
}

/** @param {Error} [failure] */
function close(failure) {
  if (failure instanceof Crash) tell({ bytes: exception(failure.message) });
  tell({ ended: failure ? messageOf(failure) : "" });
}

onmessage = (/** @type {MessageEvent<Start>} */ { data: { module, key } }) => {
  const runtime = new Runtime(module);
  provideWebGpu(runtime, navigator.gpu);
  const session = runtime.serve({ send: (bytes) => tell({ bytes }), close, key });
  onmessage = (/** @type {MessageEvent<ArrayBuffer>} */ { data }) => session.receive(new Uint8Array(data));
};
