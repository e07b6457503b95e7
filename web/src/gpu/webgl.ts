// A WebGL2 context. The module's GL driver draws; this does what only JavaScript can.

import type * as tf from '@tensorflow/tfjs-core';

import { Handle } from '../handle.js';
import type { Scope } from '../scope.js';
import { countOf, type Value } from '../value.js';
import type { WasmRuntime } from '../wasm.js';
import { type Context, type Exported, isSoftware } from './context.js';
import type { Snapshot } from './snapshot.js';

interface Bindings {
  program: WebGLProgram | null;
  vertices: WebGLVertexArrayObject | null;
  framebuffers: (WebGLFramebuffer | null)[];
  pixelBuffers: (WebGLBuffer | null)[];
  units: [WebGLTexture | null, WebGLSampler | null][];
}

/** `null` if the context is lost. */
type ColorMask = [red: boolean, green: boolean, blue: boolean, alpha: boolean] | null;

/** Fills the bound texture, whatever the page has set for its own uploads. */
function upload(gl: WebGL2RenderingContext, source: TexImageSource): void {
  const names = [
    gl.UNPACK_FLIP_Y_WEBGL, gl.UNPACK_PREMULTIPLY_ALPHA_WEBGL, gl.UNPACK_COLORSPACE_CONVERSION_WEBGL,
    gl.UNPACK_ROW_LENGTH, gl.UNPACK_SKIP_PIXELS, gl.UNPACK_SKIP_ROWS,
  ];
  const settings = names.map((name) => gl.getParameter(name) as number | boolean);
  const buffer = gl.getParameter(gl.PIXEL_UNPACK_BUFFER_BINDING) as WebGLBuffer | null;
  for (const name of names) gl.pixelStorei(name, 0);
  gl.bindBuffer(gl.PIXEL_UNPACK_BUFFER, null);
  try {
    gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, gl.RGBA, gl.UNSIGNED_BYTE, source);
  } finally {
    names.forEach((name, i) => gl.pixelStorei(name, settings[i]));
    gl.bindBuffer(gl.PIXEL_UNPACK_BUFFER, buffer);
  }
}

export class WebGl implements Context {
  readonly api = 'webgl2';
  readonly isSoftware: boolean;
  onNews = (): void => {};
  /** A context may be restored before anybody asks, but what it held is gone. */
  private wasLost = false;
  private isPollDue = false;

  constructor(
    readonly gl: WebGL2RenderingContext,
    readonly isShared: boolean,
  ) {
    const names = gl.getExtension('WEBGL_debug_renderer_info');
    this.isSoftware = isSoftware(String(gl.getParameter(names?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER)));
    gl.canvas.addEventListener('webglcontextlost', this.noteLoss);
  }

  static open(): WebGl | undefined {
    // After repeated crashes a browser withholds WebGL from a page, but only a page's canvas hears of that.
    const canvas = globalThis.document?.createElement('canvas') ?? (globalThis.OffscreenCanvas && new OffscreenCanvas(1, 1));
    const options = { antialias: false, depth: false, premultipliedAlpha: false, powerPreference: 'high-performance' } as const;
    const gl = canvas?.getContext('webgl2', options) as WebGL2RenderingContext | null | undefined;
    return gl && !gl.isContextLost() ? new WebGl(gl, false) : undefined;
  }

  loss(): string | undefined {
    this.wasLost ||= this.gl.isContextLost();
    return this.wasLost ? 'the WebGL context was lost' : undefined;
  }

  canBlock(): boolean {
    return true;
  }

  export(runtime: WasmRuntime, value: Value, { customTexShape }: tf.DataToGPUWebGLOption): Exported {
    const integers = value.dtype === 'int32' ? (runtime.peek(value) as Int32Array | undefined) : undefined;
    const inexact = integers?.find((integer) => Math.fround(integer) !== integer);
    if (inexact !== undefined) throw new Error(`${inexact} does not fit in a texture of float32`);
    const [{ gl }, texels] = [this, Math.max(1, Math.ceil(countOf(value.shape) / 4))];
    const side = Math.ceil(Math.sqrt(texels));
    const [height, width] = customTexShape ?? [side, Math.ceil(texels / side)];
    const largest = gl.getParameter(gl.MAX_TEXTURE_SIZE) as number;
    if (height * width < texels || ![height, width].every((size) => Number.isInteger(size) && size > 0 && size <= largest)) {
      throw new Error(`a texture of shape [${height}, ${width}] needs ${texels} texels or more, and sides of 1 to ${largest}`);
    }
    if (!gl.getExtension('EXT_color_buffer_float')) throw new Error('this context cannot draw to float textures');
    const texture = this.texture(gl.RGBA32F, width, height);
    const dispose = (): void => void (this.loss() ?? gl.deleteTexture(texture));
    try {
      runtime.core.exportTexture(value.handle.id, texture, width, height);
    } catch (error) {
      dispose();
      throw error;
    }
    return { fields: { texture, texShape: [height, width] }, dispose };
  }

  import(runtime: WasmRuntime, cx: Scope, source: tf.WebGLData | tf.WebGPUData, shape: number[], dtype: tf.DataType): Value {
    if (!('texture' in source)) throw new Error('work runs on webgl2, which takes textures and no buffers');
    const channels = Uint32Array.from(source.channels || 'RGBA', (channel) => 'RGBA'.indexOf(channel));
    const { texture, width, height } = source;
    if (!(texture instanceof WebGLTexture)) throw new Error('`texture` must be a WebGLTexture');
    const handle = new Handle(runtime.core.importTexture(texture, width, height, channels, countOf(shape)));
    return cx.cast(cx.own({ handle, shape, dtype: 'float32' }), dtype);
  }

  takesPixels(width: number, height: number): boolean {
    return !this.loss() && Math.max(width, height) <= (this.gl.getParameter(this.gl.MAX_TEXTURE_SIZE) as number);
  }

  importPixels({ core }: WasmRuntime, cx: Scope, snapshot: Snapshot, channels: number): Value {
    const [{ width, height, canvas }, shape] = [snapshot, [snapshot.height, snapshot.width, channels]];
    const texture = this.texture(this.gl.RGBA8, canvas.width, canvas.height, () => upload(this.gl, canvas));
    const backup = snapshot.backup((rgba) => {
      const levels = new Float32Array(countOf(shape));
      return levels.map((_, i) => rgba[4 * Math.floor(i / channels) + (i % channels)] / 255).buffer;
    });
    try {
      const rgba = Uint32Array.of(0, 1, 2, 3).subarray(0, channels);
      const handle = new Handle(core.importTexture(texture, width, height, rgba, countOf(shape), backup));
      const levels = cx.run('Mul', [cx.own({ handle, shape, dtype: 'float32' }), cx.scalar(255)]);
      return cx.cast(cx.run('Round', [levels]), 'int32');
    } finally {
      this.gl.deleteTexture(texture);
    }
  }

  /** The page's context has no canvas to spare. */
  showsPixels(width: number, height: number): boolean {
    const { gl } = this;
    if (this.isShared || !this.takesPixels(width, height)) return false;
    if (gl.canvas.width !== width || gl.canvas.height !== height) Object.assign(gl.canvas, { width, height });
    return gl.drawingBufferWidth === width && gl.drawingBufferHeight === height;
  }

  show({ core }: WasmRuntime, { handle: { id }, shape: [height, width] }: Value): CanvasImageSource {
    const { gl } = this;
    const [texture, framebuffer] = [this.texture(gl.RGBA8, width, height), gl.createFramebuffer()];
    try {
      core.exportTexture(id, texture, width, height);
      const bindings = this.saveBindings(0);
      gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, null);
      gl.bindFramebuffer(gl.READ_FRAMEBUFFER, framebuffer);
      gl.framebufferTexture2D(gl.READ_FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
      gl.blitFramebuffer(0, 0, width, height, 0, height, width, 0, gl.COLOR_BUFFER_BIT, gl.NEAREST);
      this.restoreBindings(bindings);
      return gl.canvas;
    } finally {
      gl.deleteFramebuffer(framebuffer);
      gl.deleteTexture(texture);
    }
  }

  close(): void {
    this.gl.canvas.removeEventListener('webglcontextlost', this.noteLoss);
    if (!this.isShared && !this.loss()) this.gl.getExtension('WEBGL_lose_context')?.loseContext();
  }

  /** WebGL has no event for a finished read. */
  pollLater(): void {
    if (this.isPollDue) return;
    this.isPollDue = true;
    setTimeout(() => {
      this.isPollDue = false;
      this.onNews();
    });
  }

  /** The page's objects, which the driver has no names for. */
  saveBindings(units: number): Bindings {
    const { gl } = this;
    const bound = <T>(name: GLenum): T | null => gl.getParameter(name) as T | null;
    return {
      program: bound(gl.CURRENT_PROGRAM),
      vertices: bound(gl.VERTEX_ARRAY_BINDING),
      framebuffers: [bound(gl.DRAW_FRAMEBUFFER_BINDING), bound(gl.READ_FRAMEBUFFER_BINDING)],
      pixelBuffers: [bound(gl.PIXEL_PACK_BUFFER_BINDING), bound(gl.PIXEL_UNPACK_BUFFER_BINDING)],
      units: Array.from({ length: units }, (_, unit) => {
        gl.activeTexture(gl.TEXTURE0 + unit);
        return [bound(gl.TEXTURE_BINDING_2D), bound(gl.SAMPLER_BINDING)];
      }),
    };
  }

  restoreBindings({ program, vertices, framebuffers, pixelBuffers, units }: Bindings): void {
    const { gl } = this;
    // A program that the page deleted while in use is gone once it is replaced.
    gl.useProgram(program && gl.isProgram(program) ? program : null);
    gl.bindVertexArray(vertices);
    gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, framebuffers[0]);
    gl.bindFramebuffer(gl.READ_FRAMEBUFFER, framebuffers[1]);
    gl.bindBuffer(gl.PIXEL_PACK_BUFFER, pixelBuffers[0]);
    gl.bindBuffer(gl.PIXEL_UNPACK_BUFFER, pixelBuffers[1]);
    units.forEach(([texture, sampler], unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, texture);
      gl.bindSampler(unit, sampler);
    });
  }

  /** Those of the draw buffers after the first, if the page can set them apart. */
  saveColorMasks(): ColorMask[] {
    const { gl } = this;
    if (!gl.getExtension('OES_draw_buffers_indexed')) return [];
    const length = (gl.getParameter(gl.MAX_DRAW_BUFFERS) as number) - 1;
    return Array.from({ length }, (_, i) => gl.getIndexedParameter(gl.COLOR_WRITEMASK, i + 1) as ColorMask);
  }

  restoreColorMasks(masks: ColorMask[]): void {
    const extension = this.gl.getExtension('OES_draw_buffers_indexed') as OES_draw_buffers_indexed | null;
    masks.forEach((mask, i) => mask && extension?.colorMaskiOES(i + 1, ...mask));
  }

  private texture(format: GLenum, width: number, height: number, fill?: () => void): WebGLTexture {
    const { gl } = this;
    const [texture, previous] = [gl.createTexture(), gl.getParameter(gl.TEXTURE_BINDING_2D) as WebGLTexture | null];
    gl.bindTexture(gl.TEXTURE_2D, texture);
    gl.texStorage2D(gl.TEXTURE_2D, 1, format, width, height);
    for (const name of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, name, gl.NEAREST);
    for (const name of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, name, gl.CLAMP_TO_EDGE);
    try {
      fill?.();
    } catch (error) {
      gl.deleteTexture(texture);
      throw error;
    } finally {
      gl.bindTexture(gl.TEXTURE_2D, previous);
    }
    return texture;
  }

  private readonly noteLoss = (): void => {
    this.wasLost = true;
    // Later, so that the page's own listeners have all run.
    this.pollLater();
  };
}
