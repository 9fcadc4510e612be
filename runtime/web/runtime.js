// The WebAssembly build of the runtime, as JavaScript objects. It needs neither a page nor node.

/** @typedef {null | boolean | bigint | number | string | Uint8Array<ArrayBuffer>} Data Integers are bigints. */
/** @typedef {Data | RuntimeFunction} Received */
/** @typedef {Data | HostFunction | void} Given */
/** @typedef {(...args: Received[]) => Given} HostFunction */

/**
 * What runtime/src/wasm/mod.rs exports.
 * @typedef {object} Exports
 * @property {WebAssembly.Memory} memory
 * @property {() => number} opgauge_start
 * @property {(length: number, alignment: number) => number} opgauge_allocate
 * @property {(block: number) => number} opgauge_length
 * @property {(block: number) => number} opgauge_free
 * @property {() => number} opgauge_last_error
 * @property {(block: number) => number} opgauge_set_last_error
 * @property {(resource: number) => number} opgauge_function_create
 * @property {(handle: number) => number} opgauge_function_free
 * @property {(handle: number, args: number) => number} opgauge_function_call
 * @property {(args: number) => number} opgauge_register
 * @property {(args: number) => number} opgauge_session
 */

/**
 * @typedef {object} Connection
 * @property {(bytes: Uint8Array<ArrayBuffer>) => void} send
 * @property {(failure?: Error) => void} close Called once, when the session is over.
 * @property {string} [key] For TVM's proxy. A pipe has none.
 */

const INTERFACE_VERSION = 1;
const TAG = { none: 0, bool: 1, int: 2, float: 3, text: 4, bytes: 5, function: 6 };
/** The two ways in which TVM's completion callback can be called. */
const [RETURN, EXCEPTION] = [4n, 5n];
/** A longer timer would fire at once. */
const LONGEST_TIMER = 2 ** 31 - 1;

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** The runtime panicked or trapped, and is of no further use. */
export class Crash extends Error {}

/** @param {unknown} thrown */
export function messageOf(thrown) {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

/** A function that lives in the runtime until it is freed. */
export class RuntimeFunction {
  /**
   * @param {(...args: Given[]) => Received} call
   * @param {() => void} free
   */
  constructor(call, free) {
    this.call = call;
    this.free = free;
  }
}

export class Runtime {
  /** @type {Exports} */
  exports;
  /** @type {Map<number, HostFunction>} */
  #resources = new Map();
  #lastResource = 0;
  /** @type {Set<() => void>} What gives each session a turn. */
  #turns = new Set();
  #panic = "";
  /** @type {Crash | undefined} */
  #crash;

  /**
   * In a page, a module of this size can be instantiated so only in a worker.
   * @param {WebAssembly.Module} module
   */
  constructor(module) {
    const opgauge = {
      now: () => performance.now(),
      call: this.#answer.bind(this),
      finalise: (/** @type {number} */ resource) => this.#resources.delete(resource),
      wake: () => this.#wake(),
      panicked: (/** @type {number} */ block) => (this.#panic = decoder.decode(this.#take(block))),
    };
    this.exports = /** @type {Exports} */ (new WebAssembly.Instance(module, { opgauge }).exports);
    const version = this.exports.opgauge_start();
    if (version !== INTERFACE_VERSION) {
      throw new Error(`the runtime has interface ${version}, and this host ${INTERFACE_VERSION}`);
    }
  }

  /** How many host functions the runtime has yet to finalise. */
  get heldFunctions() {
    return this.#resources.size;
  }

  get lastError() {
    return decoder.decode(this.#take(this.exports.opgauge_last_error()));
  }

  /**
   * Gives the address of some zeroed bytes of `exports.memory`.
   * @param {number} length
   */
  allocate(length, alignment = 8) {
    if (length !== length >>> 0) throw new RangeError(`could not allocate ${length} bytes`);
    return this.#checked(() => this.exports.opgauge_allocate(length, alignment));
  }

  /** @param {number} address */
  free(address) {
    this.#checked(() => this.exports.opgauge_free(address));
  }

  /** @param {HostFunction} body */
  wrap(body) {
    return this.#function(this.#create(body));
  }

  /**
   * Makes a function known to later sessions. It owns the `RuntimeFunction`s that it is given.
   * @param {string} name
   * @param {HostFunction} body
   */
  register(name, body, { offered = true } = {}) {
    this.#checked(() => this.exports.opgauge_register(this.#encode([name, body, offered])));
  }

  /**
   * The same for a function whose result comes later.
   * @param {string} name
   * @param {(...args: Received[]) => Promise<Given>} body
   */
  registerAsync(name, body, { offered = true } = {}) {
    /** @type {HostFunction} */
    const start = (...args) => {
      const callback = args.pop();
      if (!(callback instanceof RuntimeFunction)) throw new TypeError(`${name} got no callback`);
      (async () => callback.call(RETURN, await body(...args)))()
        .catch((thrown) => callback.call(EXCEPTION, messageOf(thrown)))
        .then(callback.free)
        // Only a crash gets this far. The sessions learn of it at their next turn.
        .catch(() => this.#wake());
    };
    this.register(`__async.${name}`, start, { offered });
  }

  /**
   * Starts an RPC session.
   * @param {Connection} connection
   * @returns {{receive: (bytes: Uint8Array<ArrayBuffer>) => void, end: () => void}}
   */
  serve({ send, close, key }) {
    /** @type {HostFunction} */
    const sendBytes = (bytes) => send(/** @type {Uint8Array<ArrayBuffer>} */ (bytes));
    const start = () => this.exports.opgauge_session(this.#encode([sendBytes, key]));
    const session = this.#function(this.#checked(start));
    /** @type {ReturnType<typeof setTimeout> | undefined} */
    let timer;
    /** @param {Error} [failure] */
    const end = (failure) => {
      if (!this.#turns.delete(turn)) return;
      clearTimeout(timer);
      if (!this.#crash) session.free();
      close(failure);
    };
    /** @param {Uint8Array<ArrayBuffer>} bytes */
    const receive = (bytes) => {
      if (!this.#turns.has(turn)) return;
      clearTimeout(timer);
      try {
        const wait = session.call(bytes);
        if (wait === false) end();
        if (typeof wait === "number") timer = setTimeout(turn, Math.min(wait, LONGEST_TIMER));
      } catch (thrown) {
        end(/** @type {Error} */ (thrown));
      }
    };
    const turn = () => receive(new Uint8Array());
    this.#turns.add(turn);
    return { receive, end: () => end() };
  }

  #wake() {
    this.#turns.forEach((turn) => queueMicrotask(turn));
  }

  /**
   * Calls an export, which gives 0 if it fails.
   * @param {() => number} call
   */
  #checked(call) {
    if (this.#crash) throw this.#crash;
    let result;
    try {
      result = call() >>> 0;
    } catch (thrown) {
      // A stack overflow is a RangeError, and leaves the runtime as broken as a trap does.
      if (!(thrown instanceof WebAssembly.RuntimeError || thrown instanceof RangeError)) throw thrown;
      this.#crash = new Crash(this.#panic || `WebAssembly trap: ${thrown.message}`);
    }
    if (this.#crash) throw this.#crash;
    if (!result) throw new Error(this.lastError);
    return result;
  }

  /** @param {HostFunction} body */
  #create(body) {
    do this.#lastResource = (this.#lastResource + 1) | 0;
    while (this.#resources.has(this.#lastResource));
    this.#resources.set(this.#lastResource, body);
    return this.#checked(() => this.exports.opgauge_function_create(this.#lastResource));
  }

  /** @param {number} handle */
  #function(handle) {
    /** @param {Given[]} args */
    const call = (...args) => {
      const block = this.#checked(() => this.exports.opgauge_function_call(handle, this.#encode(args)));
      return this.#decode(block)[0];
    };
    const free = () => void this.#checked(() => this.exports.opgauge_function_free(handle));
    return new RuntimeFunction(call, free);
  }

  /**
   * Nothing may be thrown through the runtime, which cannot unwind.
   * @param {number} resource
   * @param {number} args
   */
  #answer(resource, args) {
    try {
      const body = /** @type {HostFunction} */ (this.#resources.get(resource));
      return this.#encode([body(...this.#decode(args))]);
    } catch (thrown) {
      this.exports.opgauge_set_last_error(this.#give([encoder.encode(messageOf(thrown))]));
      return 0;
    }
  }

  /** @param {number} block */
  #take(block) {
    const length = this.exports.opgauge_length(block) >>> 0;
    const bytes = new Uint8Array(this.exports.memory.buffer, block >>> 0, length).slice();
    this.exports.opgauge_free(block);
    return bytes;
  }

  /** @param {Uint8Array[]} parts */
  #give(parts) {
    const block = this.allocate(parts.reduce((sum, part) => sum + part.length, 0), 1);
    // Made only now, because memory that grows leaves its old views empty.
    const memory = new Uint8Array(this.exports.memory.buffer);
    parts.reduce((at, part) => (memory.set(part, at), at + part.length), block);
    return block;
  }

  /** @param {Given[]} values */
  #encode(values) {
    // Functions get their handles last, when no other value can be refused any more.
    const parts = values.flatMap((value) => (typeof value === "function" ? value : encodeData(value)));
    /** @param {HostFunction} body */
    const handle = (body) => field(TAG.function, 4, (view) => view.setUint32(1, this.#create(body), true));
    return this.#give(parts.map((part) => (typeof part === "function" ? handle(part) : part)));
  }

  /** @param {number} block */
  #decode(block) {
    const bytes = this.#take(block);
    const view = new DataView(bytes.buffer);
    let at = 0;
    const skip = (/** @type {number} */ length) => (at += length) - length;
    const blob = () => bytes.subarray(skip(Number(view.getBigUint64(skip(8), true))), at);
    /** @type {Record<number, () => Received>} */
    const readers = {
      [TAG.none]: () => null,
      [TAG.bool]: () => bytes[skip(1)] !== 0,
      [TAG.int]: () => view.getBigInt64(skip(8), true),
      [TAG.float]: () => view.getFloat64(skip(8), true),
      [TAG.text]: () => decoder.decode(blob()),
      [TAG.bytes]: blob,
      [TAG.function]: () => this.#function(view.getUint32(skip(4), true)),
    };
    const values = [];
    while (at < bytes.length) values.push(readers[bytes[skip(1)]]());
    return values;
  }
}

/**
 * @param {number} tag
 * @param {number} length
 * @param {(view: DataView) => void} write
 */
function field(tag, length, write) {
  const bytes = new Uint8Array(1 + length);
  bytes[0] = tag;
  write(new DataView(bytes.buffer));
  return bytes;
}

/**
 * @param {Data | void} value
 * @returns {(Uint8Array | HostFunction)[]}
 */
function encodeData(value) {
  /** @type {(tag: number, bytes: Uint8Array) => Uint8Array[]} */
  const blob = (tag, bytes) => [field(tag, 8, (view) => view.setUint32(1, bytes.length, true)), bytes];
  if (value === null || value === undefined) return [Uint8Array.of(TAG.none)];
  if (typeof value === "boolean") return [Uint8Array.of(TAG.bool, Number(value))];
  if (typeof value === "number") return [field(TAG.float, 8, (view) => view.setFloat64(1, value, true))];
  if (typeof value === "string") return blob(TAG.text, encoder.encode(value));
  if (value instanceof Uint8Array) return blob(TAG.bytes, value);
  if (typeof value === "bigint" && BigInt.asIntN(64, value) === value) {
    return [field(TAG.int, 8, (view) => view.setBigInt64(1, value, true))];
  }
  throw new TypeError(`the runtime cannot take ${String(value)}`);
}
