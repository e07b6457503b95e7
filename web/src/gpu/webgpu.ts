// A WebGPU device, as the module's driver calls it. Buffers and pipelines go by number.

import type * as tf from '@tensorflow/tfjs-core';

import { messageOf } from '../files.js';
import { Handle } from '../handle.js';
import type { Scope } from '../scope.js';
import { countOf, NUMBERS, type Value } from '../value.js';
import type { WasmRuntime } from '../wasm.js';
import { Canvas } from './canvas.js';
import { type Context, type Exported, isSoftware } from './context.js';
import { unpack } from './pixels.js';
import type { Snapshot } from './snapshot.js';

/** Before each request for a device, while the browser's GPU process may be starting again. */
const RESTART_PAUSES_MS = [0, 100, 400, 1500];
const WANTED_LIMITS = [
  'maxBufferSize', 'maxStorageBufferBindingSize', 'maxStorageBuffersPerShaderStage', 'maxComputeWorkgroupStorageSize',
] as const;
const ERROR_KINDS = ['validation', 'out-of-memory', 'internal'] as const;
/** Parameters lie this many words apart, the largest alignment that a device may ask for. */
const PARAMS_ALIGNMENT = 64;
const MAX_SPARE_STAGING = 8;

/** Shaders that some device has refused. */
const rejected = new Set<string>();

interface Pipeline {
  pipeline: GPUComputePipeline;
  layout: GPUBindGroupLayout;
}

/** Whether canvases work with WebGPU here, once that has been tried. */
let canvasesWork: boolean | undefined;

class Reading {
  /** `null` if the device was lost first. */
  content?: Uint8Array | null;

  constructor(private readonly readNow: () => Uint8Array | undefined) {}

  isDone(isHurried: boolean): boolean {
    if (isHurried && this.content === undefined) this.content = this.readNow();
    return this.content !== undefined;
  }

  copyTo(bytes: Uint8Array): void {
    if (this.content) bytes.set(this.content.subarray(0, bytes.length));
  }
}

export class WebGpu implements Context {
  readonly api = 'webgpu';
  readonly isSoftware: boolean;
  onNews = (): void => {};
  private readonly objects = new Map<number, GPUBuffer | Pipeline>();
  private lastNumber = 0;
  private params?: GPUBuffer;
  private readonly spareStaging: GPUBuffer[] = [];
  /** Settles when every call so far has been judged. */
  private verdicts: Promise<unknown> = Promise.resolve();
  private reason?: string;
  private readonly canvas?: Canvas;
  private clock?: [GPUQuerySet, GPUBuffer];

  constructor(
    private readonly device: GPUDevice,
    readonly isShared: boolean,
    info = (device as { adapterInfo?: GPUAdapterInfo }).adapterInfo,
  ) {
    const { isFallbackAdapter = false, architecture, description } = (info ?? {}) as Record<string, string | boolean>;
    this.isSoftware = isFallbackAdapter === true || isSoftware(`${architecture} ${description}`);
    void device.lost.then(({ message }) => this.lose(message || 'the WebGPU device was lost'));
    // Chromium's GPU process may crash when a software device touches a canvas.
    if (!this.isSoftware && canvasesWork !== false) {
      this.canvas = this.guarded(() => new Canvas(device, (record) => this.encode(record)));
    }
  }

  static async open(): Promise<WebGpu | undefined> {
    try {
      const adapter = await globalThis.navigator?.gpu?.requestAdapter({ powerPreference: 'high-performance' });
      if (!adapter) return undefined;
      const requiredLimits = Object.fromEntries(WANTED_LIMITS.map((name) => [name, adapter.limits[name]]));
      const { info } = adapter as { info?: GPUAdapterInfo };
      const requiredFeatures = (['timestamp-query'] as const).filter((name) => adapter.features.has(name));
      const context = new WebGpu(await adapter.requestDevice({ requiredLimits, requiredFeatures }), false, info);
      if (!context.canvas || context.workingCanvas()) return context;
      // The attempt may have crashed the browser's GPU process, which then fails requests until it is back.
      await Promise.race([context.device.queue.onSubmittedWorkDone().catch(() => {}), context.device.lost]);
      context.close();
      return await WebGpu.openAgain();
    } catch {
      return undefined;
    }
  }

  private static async openAgain(): Promise<WebGpu | undefined> {
    for (const pause of RESTART_PAUSES_MS) {
      await new Promise((resolve) => setTimeout(resolve, pause));
      const context = await WebGpu.open();
      if (context) return context;
    }
    return undefined;
  }

  loss(): string | undefined {
    return this.reason;
  }

  canBlock(): boolean {
    return this.workingCanvas() !== undefined;
  }

  timestamp(): Promise<number> | undefined {
    const { device } = this;
    if (!device.features.has('timestamp-query')) return undefined;
    const [querySet, buffer] = (this.clock ??= this.guarded(() => [
      device.createQuerySet({ type: 'timestamp', count: 1 }),
      device.createBuffer({ size: 8, usage: GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC }),
    ]));
    this.encode((encoder) => {
      encoder.beginComputePass({ timestampWrites: { querySet, endOfPassWriteIndex: 0 } }).end();
      encoder.resolveQuerySet(querySet, 0, 1, buffer, 0);
    });
    return this.download(buffer, 8).then((bytes) => (bytes ? Number(new BigUint64Array(bytes.buffer)[0]) / 1e6 : NaN));
  }

  export({ core }: WasmRuntime, value: Value): Exported {
    const buffer = this.guarded(() => this.storage(4 * Math.max(1, countOf(value.shape))));
    try {
      core.exportBuffer(value.handle.id, NUMBERS[value.dtype === 'float32' ? 'float32' : 'int32'], buffer);
    } catch (error) {
      buffer.destroy();
      throw error;
    }
    return { fields: { buffer }, dispose: () => buffer.destroy() };
  }

  import(runtime: WasmRuntime, cx: Scope, source: tf.WebGLData | tf.WebGPUData, shape: number[], dtype: tf.DataType): Value {
    if (!('buffer' in source)) throw new Error('work runs on webgpu, which takes buffers and no textures');
    const [{ buffer }, count] = [source, countOf(shape)];
    if (buffer.size < 4 * count) throw new Error(`the buffer has ${buffer.size} bytes, but the tensor needs ${4 * count}`);
    if (!(buffer.usage & GPUBufferUsage.COPY_SRC)) throw new Error("the buffer's usage must include COPY_SRC");
    if (buffer.mapState !== 'unmapped') throw new Error('the buffer must be unmapped');
    return cx.own({ handle: new Handle(runtime.core.importBuffer(buffer, NUMBERS[dtype], count)), shape, dtype });
  }

  takesPixels(width: number, height: number): boolean {
    const fits = Math.max(width, height) <= this.limit('maxTextureDimension2D');
    return fits && 16 * width * height <= this.limit('maxStorageBufferBindingSize') && this.canBlock();
  }

  importPixels({ core }: WasmRuntime, cx: Scope, snapshot: Snapshot, channels: number): Value {
    const [{ device }, { width, height, canvas }] = [this, snapshot];
    // The rows of a copy lie a multiple of 256 bytes apart.
    const [size, stride] = [[width, height], Math.ceil(width / 64) * 64];
    const usage = GPUTextureUsage.COPY_DST | GPUTextureUsage.COPY_SRC | GPUTextureUsage.RENDER_ATTACHMENT;
    const texture = this.guarded(() => device.createTexture({ size, format: 'rgba8unorm', usage }));
    const buffer = this.guarded(() => this.storage(4 * stride * height));
    const backup = snapshot.backup((rgba) => {
      const rows = new Uint8Array(4 * stride * height);
      for (let y = 0; y < height; y++) rows.set(rgba.subarray(4 * width * y, 4 * width * (y + 1)), 4 * stride * y);
      return rows.buffer;
    });
    try {
      this.guarded(() => device.queue.copyExternalImageToTexture({ source: canvas }, { texture }, size));
      this.encode((encoder) => encoder.copyTextureToBuffer({ texture }, { buffer, bytesPerRow: 4 * stride }, size));
      const handle = new Handle(core.importBuffer(buffer, NUMBERS.int32, stride * height, backup));
      const rows = cx.own({ handle, shape: [height, stride], dtype: 'int32' });
      return unpack(cx, stride === width ? rows : cx.run('Slice', [rows, [0, 0], [height, width]]), channels);
    } finally {
      texture.destroy();
      buffer.destroy();
    }
  }

  showsPixels(width: number, height: number): boolean {
    return this.takesPixels(width, height);
  }

  show(runtime: WasmRuntime, rgba: Value): CanvasImageSource {
    const [{ fields, dispose }, canvas] = [this.export(runtime, rgba), this.canvas as Canvas];
    canvas.paint(fields.buffer as GPUBuffer, rgba.shape[1], rgba.shape[0]);
    dispose();
    return canvas.element;
  }

  close(): void {
    this.canvas?.close();
    for (const buffer of [this.params, ...(this.clock ?? []), ...this.spareStaging]) buffer?.destroy();
    if (!this.isShared) this.device.destroy();
  }

  limit(name: keyof GPUSupportedLimits): number {
    return this.device.limits[name] as number;
  }

  allocate(size: number): number {
    return this.add(this.guarded(() => this.storage(size)));
  }

  compile(label: string, code: string): number | undefined {
    if (rejected.has(code)) return undefined;
    const make = (): Pipeline => {
      const module = this.device.createShaderModule({ label, code });
      const pipeline = this.device.createComputePipeline({ label, layout: 'auto', compute: { module, entryPoint: 'main' } });
      return { pipeline, layout: pipeline.getBindGroupLayout(0) };
    };
    return this.add(this.guarded(make, () => rejected.add(code)));
  }

  free(number: number): void {
    const object = this.objects.get(number);
    if (object && 'destroy' in object) object.destroy();
    this.objects.delete(number);
  }

  write(buffer: number, offset: number, bytes: Uint8Array<ArrayBuffer>): void {
    this.guarded(() => this.device.queue.writeBuffer(this.buffer(buffer), offset, bytes));
  }

  /** The layout of `words` is described where they are made, in the module's `webgpu.rs`. */
  submit(words: Uint32Array): void {
    const dispatches: { at: number; paramsAt: number }[] = [];
    let paramsEnd = 0;
    for (let at = 0; at < words.length; at += 6 + words[at + 4] + 3 * words[at + 5]) {
      dispatches.push({ at, paramsAt: paramsEnd });
      paramsEnd += Math.ceil(words[at + 4] / PARAMS_ALIGNMENT) * PARAMS_ALIGNMENT;
    }
    this.encode((encoder) => {
      const [pass, params, uniform] = [encoder.beginComputePass(), new Uint32Array(paramsEnd), this.uniform(4 * paramsEnd)];
      for (const { at, paramsAt } of dispatches) {
        const [number, x, y, z, paramCount, bindingCount] = words.subarray(at, at + 6);
        const { pipeline, layout } = this.objects.get(number) as Pipeline;
        params.set(words.subarray(at + 6, at + 6 + paramCount), paramsAt);
        const entries = [{ binding: 0, resource: { buffer: uniform, offset: 4 * paramsAt, size: 4 * paramCount } }];
        for (let binding = 1, from = at + 6 + paramCount; binding <= bindingCount; binding++, from += 3) {
          const resource = { buffer: this.buffer(words[from]), offset: words[from + 1], size: words[from + 2] };
          entries.push({ binding, resource });
        }
        pass.setPipeline(pipeline);
        pass.setBindGroup(0, this.device.createBindGroup({ layout, entries }));
        pass.dispatchWorkgroups(x, y, z);
      }
      pass.end();
      this.device.queue.writeBuffer(uniform, 0, params);
    });
  }

  read(number: number, bytes: number): Reading {
    const [buffer, size] = [this.buffer(number), Math.ceil(bytes / 4) * 4];
    const reading = new Reading(() => this.workingCanvas()?.read(buffer, size));
    void this.download(buffer, size).then((content) => {
      reading.content ??= content;
      this.onNews();
    });
    return reading;
  }

  copyIn(from: GPUBuffer, to: number, bytes: number): void {
    this.encode((encoder) => encoder.copyBufferToBuffer(from, 0, this.buffer(to), 0, bytes));
  }

  copyOut(from: number, to: GPUBuffer, bytes: number): void {
    this.encode((encoder) => encoder.copyBufferToBuffer(this.buffer(from), 0, to, 0, bytes));
  }

  /**
   * Keeps the errors of `work` from the page, and the page's from us. They show only later, when
   * nobody knows any more what the buffers hold, so each is a loss.
   */
  private guarded<T>(work: () => T, onError?: () => void): T {
    const { device } = this;
    for (const kind of ERROR_KINDS) device.pushErrorScope(kind);
    try {
      return work();
    } finally {
      const judge = (error: GPUError | null): void => {
        if (error) onError?.();
        if (error) this.lose(error.message);
      };
      const verdicts = ERROR_KINDS.map(() => device.popErrorScope().then(judge, (error) => this.lose(messageOf(error))));
      this.verdicts = Promise.all([this.verdicts, ...verdicts]).then(() => {});
    }
  }

  private encode(record: (encoder: GPUCommandEncoder) => void): void {
    this.guarded(() => {
      const encoder = this.device.createCommandEncoder();
      this.canvas?.count(encoder);
      record(encoder);
      this.device.queue.submit([encoder.finish()]);
    });
  }

  private workingCanvas(): Canvas | undefined {
    if (!this.canvas || this.reason !== undefined) return undefined;
    canvasesWork ??= this.canvas.works();
    return canvasesWork ? this.canvas : undefined;
  }

  /** Gives `null` if the device is lost. */
  private async download(buffer: GPUBuffer, size: number): Promise<Uint8Array | null> {
    const staging = this.staging(size);
    this.encode((encoder) => encoder.copyBufferToBuffer(buffer, 0, staging, 0, size));
    try {
      // A refused command leaves old bytes in place, so the read counts only with every verdict.
      await Promise.all([this.guarded(() => staging.mapAsync(GPUMapMode.READ, 0, size)), this.verdicts]);
      const content = new Uint8Array(staging.getMappedRange(0, size)).slice();
      staging.unmap();
      if (this.spareStaging.push(staging) > MAX_SPARE_STAGING) this.spareStaging.shift()?.destroy();
      return content;
    } catch (error) {
      // The device's own account of a loss is better, and follows shortly.
      await Promise.race([this.device.lost, new Promise((resolve) => setTimeout(resolve, 100))]);
      this.lose(messageOf(error));
      return null;
    }
  }

  private lose(reason: string): void {
    this.reason ??= reason;
    this.onNews();
  }

  private add(object: GPUBuffer | Pipeline): number {
    this.objects.set(++this.lastNumber, object);
    return this.lastNumber;
  }

  private buffer(number: number): GPUBuffer {
    return this.objects.get(number) as GPUBuffer;
  }

  private storage(size: number): GPUBuffer {
    return this.device.createBuffer({ size, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST });
  }

  /** One buffer serves every submission, since writes to it are queued in order with them. */
  private uniform(size: number): GPUBuffer {
    if (this.params && this.params.size >= size) return this.params;
    this.params?.destroy();
    return (this.params = this.device.createBuffer({ size: 2 * size, usage: GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST }));
  }

  private staging(size: number): GPUBuffer {
    const spare = this.spareStaging.findIndex((buffer) => buffer.size === size);
    if (spare >= 0) return this.spareStaging.splice(spare, 1)[0];
    return this.guarded(() => this.device.createBuffer({ size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST }));
  }
}
