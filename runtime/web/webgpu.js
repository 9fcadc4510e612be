// Carries out the jobs of the `webgpu` backend on the browser's WebGPU.

/** @import { Runtime } from "./runtime.js" */

class Gpu {
  /** @type {Map<string, Promise<GPUComputePipeline>>} */
  #pipelines = new Map();

  /** @param {GPUDevice} device */
  constructor(device) {
    const visibility = GPUShaderStage.COMPUTE;
    this.device = device;
    this.bindings = device.createBindGroupLayout({
      entries: [
        { binding: 0, visibility, buffer: { type: "storage" } },
        { binding: 1, visibility, buffer: { type: "uniform", hasDynamicOffset: true } },
      ],
    });
    this.layout = device.createPipelineLayout({ bindGroupLayouts: [this.bindings] });
  }

  /** @param {string} code */
  async #compile(code) {
    const module = this.device.createShaderModule({ code });
    const error = (await module.getCompilationInfo()).messages.find(({ type }) => type === "error");
    if (error) throw new Error(`a shader does not compile: ${error.message}`);
    const compute = { module, entryPoint: "main" };
    return this.device.createComputePipelineAsync({ layout: this.layout, compute });
  }

  /** @param {string} code */
  #pipeline(code) {
    const pipeline = this.#pipelines.get(code) ?? this.#compile(code);
    this.#pipelines.set(code, pipeline);
    return pipeline;
  }

  /**
   * @param {Uint8Array<ArrayBuffer>} contents
   * @param {number} usage
   */
  #filled(contents, usage) {
    const buffer = this.device.createBuffer({ size: contents.length, usage: usage | GPUBufferUsage.COPY_DST });
    this.device.queue.writeBuffer(buffer, 0, contents);
    return buffer;
  }

  /**
   * The arguments are the fields of a `Job` in runtime/src/backends/webgpu/plan/mod.rs.
   * @param {Uint8Array<ArrayBuffer>} memory
   * @param {number} kept
   * @param {Uint8Array<ArrayBuffer>} calls
   * @param {number} callBytes
   * @param {{shader: string, columns: number, rows: number}[]} dispatches
   */
  async run(memory, kept, calls, callBytes, dispatches) {
    const { device } = this;
    const pipelines = await Promise.all(dispatches.map(({ shader }) => this.#pipeline(shader)));
    device.pushErrorScope("validation");
    device.pushErrorScope("out-of-memory");
    const storage = this.#filled(memory, GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC);
    const uniform = this.#filled(calls, GPUBufferUsage.UNIFORM);
    const result = device.createBuffer({ size: kept, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
    const bound = device.createBindGroup({
      layout: this.bindings,
      entries: [
        { binding: 0, resource: { buffer: storage } },
        { binding: 1, resource: { buffer: uniform, size: callBytes } },
      ],
    });
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    dispatches.forEach(({ columns, rows }, index) => {
      pass.setPipeline(pipelines[index]);
      pass.setBindGroup(0, bound, [index * callBytes]);
      pass.dispatchWorkgroups(columns, rows);
    });
    pass.end();
    encoder.copyBufferToBuffer(storage, 0, result, 0, kept);
    device.queue.submit([encoder.finish()]);
    const scopes = [device.popErrorScope(), device.popErrorScope()];
    const mapped = result.mapAsync(GPUMapMode.READ).then(() => null, (/** @type {Error} */ error) => error);
    try {
      const error = (await Promise.all([...scopes, mapped])).find((error) => error);
      if (error) throw new Error(`the device failed: ${error.message}`);
      return new Uint8Array(result.getMappedRange()).slice();
    } finally {
      [storage, uniform, result].forEach((buffer) => buffer.destroy());
    }
  }
}

/**
 * Gives a runtime the functions that its `webgpu` backend needs. Clients cannot call them.
 * @param {Runtime} runtime
 * @param {GPU | undefined} api `navigator.gpu`
 */
export function provideWebGpu(runtime, api) {
  /** @type {Gpu} */
  let gpu;
  const open = async () => {
    const adapter = await api?.requestAdapter({ powerPreference: "high-performance" });
    if (!adapter) {
      throw new Error("this browser offers no WebGPU adapter. A page needs HTTPS or localhost to get one");
    }
    const { maxBufferSize, maxStorageBufferBindingSize } = adapter.limits;
    gpu = new Gpu(await adapter.requestDevice({ requiredLimits: { maxBufferSize, maxStorageBufferBindingSize } }));
    const { vendor, architecture, description } = adapter.info;
    return [vendor, architecture, description].filter(Boolean).join(" ") || "an unnamed adapter";
  };
  const bufferLimit = () => Math.min(gpu.device.limits.maxBufferSize, gpu.device.limits.maxStorageBufferBindingSize);
  /** @param {any[]} args */
  const run = (...args) => {
    const [memory, kept, calls, callBytes, ...rest] = args;
    const dispatches = [];
    for (let at = 0; at < rest.length; at += 3) {
      dispatches.push({ shader: rest[at], columns: rest[at + 1], rows: rest[at + 2] });
    }
    return gpu.run(memory, kept, calls, callBytes, dispatches);
  };
  runtime.registerAsync("webgpu.open", open, { offered: false });
  runtime.register("webgpu.buffer_limit", bufferLimit, { offered: false });
  runtime.registerAsync("webgpu.run", run, { offered: false });
}
