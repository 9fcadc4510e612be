// The exports of the WebAssembly build, through its JavaScript host. ci/wasm builds it and runs these.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { Runtime } from "../../target/web/runtime.js";
import { provideWebGpu } from "../../target/web/webgpu.js";

const module = new WebAssembly.Module(readFileSync(new URL("../../target/web/opgauge.wasm", import.meta.url)));

const i32 = (number) => Buffer.from(Int32Array.of(number).buffer);
const u64 = (number) => Buffer.from(BigUint64Array.of(BigInt(number)).buffer);
const sized = (...parts) => Buffer.concat([u64(Buffer.concat(parts).length), ...parts]);
const values = (list) => Buffer.concat([i32(list.length), ...list]);
const none = i32(0);
const int = (number) => Buffer.concat([i32(1), u64(number)]);
const text = (string) => Buffer.concat([i32(8), sized(Buffer.from(string))]);

/** As much of TVM's client as these tests need. A reply is given as its bytes, and an exception is thrown. */
class Client {
  #waiting = [];
  replies = 0;

  static async of(runtime) {
    const client = new Client();
    client.session = runtime.serve({ send: (bytes) => client.#receive(Buffer.from(bytes)), close() {} });
    await client.request(2, sized(Buffer.from("0.8.0")), values([]));
    return client;
  }

  #receive(reply) {
    this.replies += 1;
    const [resolve, reject] = this.#waiting.shift();
    if (reply.readInt32LE(8) === 5) reject(new Error(reply.subarray(28).toString()));
    else resolve(reply);
  }

  request(code, ...body) {
    return new Promise((...settle) => {
      this.#waiting.push(settle);
      this.session.receive(sized(i32(code), ...body));
    });
  }

  async find(name) {
    return lastWord(await this.request(9, values([text(name)])));
  }

  async call(target, ...args) {
    return this.request(3, u64(typeof target === "string" ? await this.find(target) : target), values(args));
  }
}

const lastWord = (reply) => reply.readBigUInt64LE(reply.length - 8);
const settled = () => new Promise(setImmediate);

test("blocks are aligned, zeroed and distinct, even when empty", () => {
  const runtime = new Runtime(module);
  const seen = new Set();
  for (const alignment of [1, 8, 64, 4096, 65536]) {
    for (const length of [0, 0, 1, 7, 100_000]) {
      const address = runtime.allocate(length, alignment);
      const bytes = new Uint8Array(runtime.exports.memory.buffer, address, length);
      assert.equal(address % alignment, 0);
      assert.equal(runtime.exports.opgauge_length(address), length);
      assert.ok(bytes.every((byte) => byte === 0) && !seen.has(address));
      bytes.fill(255);
      if (length) runtime.free(address);
      else seen.add(address);
    }
  }
});

test("an impossible allocation is an error, and the runtime goes on", () => {
  const runtime = new Runtime(module);
  for (const length of [-1, -7, -15, 2 ** 31 - 1, 2 ** 31]) {
    assert.equal(runtime.exports.opgauge_allocate(length, 64), 0);
    assert.match(runtime.lastError, /could not allocate/);
  }
  for (const length of [-1, 0.5, 2 ** 32 + 8]) assert.throws(() => runtime.allocate(length), /could not allocate/);
  for (const alignment of [0, 3, 1 << 17]) assert.throws(() => runtime.allocate(8, alignment), /power of two/);
  runtime.free(runtime.allocate(8));
});

test("only a block that is held can be freed", () => {
  const runtime = new Runtime(module);
  const address = runtime.allocate(64);
  assert.throws(() => runtime.free(address + 8), /no block/);
  runtime.free(address);
  assert.throws(() => runtime.free(address), /no block/);
});

test("the last error starts empty, and fetching it does not consume it", () => {
  const runtime = new Runtime(module);
  assert.equal(runtime.lastError, "");
  runtime.exports.opgauge_free(1);
  assert.deepEqual([runtime.lastError, runtime.lastError], Array(2).fill("there is no block at 1"));
});

test("every kind of value comes back as it went", () => {
  const echo = new Runtime(module).wrap((value) => value);
  const large = new Uint8Array(40 << 20).fill(7);
  for (const value of [null, true, false, -(2n ** 63n), -0, NaN, "", "\uFEFFé\0😀", new Uint8Array(), large]) {
    assert.deepEqual(echo.call(value), value);
  }
  assert.throws(() => echo.call(2n ** 63n), TypeError);
});

test("a host function's exception reaches its caller", () => {
  const failing = new Runtime(module).wrap(() => assert.fail("it broke"));
  assert.throws(() => failing.call(), /it broke/);
  assert.throws(() => failing.call(), /it broke/);
});

test("a host function is finalised with its last handle", () => {
  const runtime = new Runtime(module);
  let kept;
  const keep = runtime.wrap((given) => void (kept = given));
  keep.call(() => 42);
  keep.free();
  assert.equal(runtime.heldFunctions, 1);
  assert.equal(kept.call(), 42);
  kept.free();
  assert.equal(runtime.heldFunctions, 0);
  assert.throws(() => kept.call(), /no function with handle/);
  assert.throws(() => kept.free(), /no function with handle/);
});

test("calls do not make memory grow", () => {
  const runtime = new Runtime(module);
  const [echo, megabyte] = [runtime.wrap((value) => value), new Uint8Array(1 << 20)];
  for (let call = 0; call < 200; call++) echo.call(megabyte);
  assert.ok(runtime.exports.memory.buffer.byteLength < 32 << 20);
});

test("an asynchronous function gives its result or its rejection, and can be timed", async () => {
  const runtime = new Runtime(module);
  let calls = 0;
  runtime.registerAsync("next", async (number) => (await settled(), (calls += 1), number + 1n));
  runtime.registerAsync("early", () => assert.fail("too early"));
  runtime.registerAsync("late", async () => (await settled(), assert.fail("too late")));
  const client = await Client.of(runtime);
  await assert.rejects(client.call("early"), /too early/);
  await assert.rejects(client.call("late"), /too late/);
  assert.equal(lastWord(await client.call("next", int(41))), 42n);

  // On the CPU: 3 calls in each of 2 repeats, with a pause of 1 ms after each repeat.
  const settings = [1, 0, 3, 2, 0, 100, 1, 1, 0].map(int);
  const evaluator = lastWord(await client.call("runtime.RPCTimeEvaluator", none, text("next"), ...settings, text("")));
  const reply = await client.call(evaluator, int(0));
  assert.equal(calls, 1 + 1 + 3 * 2);
  assert.ok(reply.readDoubleLE(reply.length - 8) > 0 && reply.readDoubleLE(reply.length - 16) > 0);
});

test("a handle is not cut down to 32 bits", async () => {
  const runtime = new Runtime(module);
  runtime.register("one", () => 1n);
  const client = await Client.of(runtime);
  const handle = await client.find("one");
  await assert.rejects(client.call(handle + 2n ** 32n), /handle/);
  assert.equal(lastWord(await client.call(handle)), 1n);
});

test("a session frees what its client holds, and a late completion is harmless", async () => {
  const runtime = new Runtime(module);
  let finish;
  runtime.register("make", () => () => null);
  runtime.registerAsync("wait", () => new Promise((resolve) => (finish = resolve)));
  const client = await Client.of(runtime);
  await client.call("make");
  client.call(await client.find("wait"));
  const replies = client.replies;
  assert.equal(runtime.heldFunctions, 4);
  client.session.end();
  assert.equal(runtime.heldFunctions, 2);
  finish(1n);
  await settled();
  assert.equal(client.replies, replies);
  await (await Client.of(runtime)).call("make");
});

test("clients cannot reach the GPU's own functions, and are told what is missing", async () => {
  const runtime = new Runtime(module);
  await assert.rejects((await Client.of(runtime)).call("opgauge.open", text("webgpu")), /has no WebGPU/);
  provideWebGpu(runtime, undefined);
  const client = await Client.of(runtime);
  assert.equal(await client.find("webgpu.run"), 0n);
  await assert.rejects(client.call("opgauge.open", text("webgpu")), /no WebGPU adapter/);
  await assert.rejects(client.call("opgauge.open", text("cpu")), /not "cpu"/);
});

test("a proxy's refusal ends the session with the reason", () => {
  const [sent, endings] = [[], []];
  const connection = { key: "k", send: (bytes) => void sent.push(...bytes), close: (why) => endings.push(why) };
  new Runtime(module).serve(connection).receive(i32(0xff272));
  assert.deepEqual(Buffer.from(sent), Buffer.concat([i32(0xff271), i32(8), Buffer.from("server:k")]));
  assert.match(endings.join(), /the proxy refused/);
});
