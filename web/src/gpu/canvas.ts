// A canvas on a WebGPU device. It shows tensors, and it is WebGPU's only way to read a buffer at once.

/** Pixels hold three bytes each, since a browser premultiplies by the fourth. A checksum follows each row. */
const ROW_PIXELS = 1024;
const ROW_BYTES = 3 * ROW_PIXELS;
const MAX_ROWS = 2048;
const MODULUS = 0xffffff;

const SHADERS = `
@group(0) @binding(0) var<storage> words: array<u32>;
@group(0) @binding(1) var<storage> submissions: u32;
@group(0) @binding(2) var<storage, read_write> counter: u32;
@group(0) @binding(3) var<storage> colors: array<vec4f>;

@compute @workgroup_size(1) fn count() { counter++; }

struct Corner { @builtin(position) position: vec4f, @location(0) @interpolate(flat) width: u32 }

@vertex fn cover(@builtin(vertex_index) i: u32, @builtin(instance_index) width: u32) -> Corner {
  return Corner(vec4f(f32(i & 1u) * 4 - 1, f32(i & 2u) * 2 - 1, 0, 1), width);
}

@fragment fn paint(at: Corner) -> @location(0) vec4f {
  let color = saturate(colors[u32(at.position.y) * at.width + u32(at.position.x)]);
  return vec4f(color.rgb * color.a, color.a);
}

fn word(i: u32) -> u32 { return select(0u, words[i], i < arrayLength(&words)); }

@fragment fn encode(at: Corner) -> @location(0) vec4f {
  let x = u32(at.position.x);
  let row = u32(at.position.y) * ${ROW_BYTES / 4}u;
  var bits = submissions;
  if (x < ${ROW_PIXELS}u) {
    let i = row + 3 * x / 4;
    let shift = 3 * x % 4 * 8;
    bits = (word(i) >> shift) | ((word(i + 1) << (31 - shift)) << 1);
  } else {
    for (var i = 0u; i < ${ROW_BYTES / 4}u; i++) { bits = bits * 31 + word(row + i); }
    bits = bits % ${MODULUS}u + 1;
  }
  return vec4f(unpack4x8unorm(bits).rgb, 1);
}`;

export class Canvas {
  readonly element = new OffscreenCanvas(1, 1);
  private readonly reader = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
  private readonly pipelines: Record<'paint' | 'encode', GPURenderPipeline>;
  private readonly counting: [GPUComputePipeline, GPUBindGroup];
  /** The device counts the submissions that it accepts. That it has refused one, it says only later. */
  private readonly accepted: GPUBuffer;
  private submissions = 0;
  private context?: GPUCanvasContext | null;

  /** `submit` runs what its argument records, after passing the encoder to {@link count}. */
  constructor(
    private readonly device: GPUDevice,
    private readonly submit: (record: (encoder: GPUCommandEncoder) => void) => void,
  ) {
    const module = device.createShaderModule({ code: SHADERS });
    const render = (entryPoint: string): GPURenderPipeline => device.createRenderPipeline({
      layout: 'auto',
      vertex: { module, entryPoint: 'cover' },
      fragment: { module, entryPoint, targets: [{ format: 'rgba8unorm' }] },
    });
    this.pipelines = { paint: render('paint'), encode: render('encode') };
    this.accepted = device.createBuffer({ size: 4, usage: GPUBufferUsage.STORAGE });
    const count = device.createComputePipeline({ layout: 'auto', compute: { module, entryPoint: 'count' } });
    const entries = [{ binding: 2, resource: { buffer: this.accepted } }];
    this.counting = [count, device.createBindGroup({ layout: count.getBindGroupLayout(0), entries })];
  }

  count(encoder: GPUCommandEncoder): void {
    const pass = encoder.beginComputePass();
    pass.setPipeline(this.counting[0]);
    pass.setBindGroup(0, this.counting[1]);
    pass.dispatchWorkgroups(1);
    pass.end();
    this.submissions += 1;
  }

  /** Some browsers have no canvas for a device, or add noise to what is read from one. */
  works(): boolean {
    try {
      return this.read(this.accepted, 4) !== undefined;
    } catch {
      return false;
    }
  }

  /** `buffer` has four floats for each pixel. */
  paint(buffer: GPUBuffer, width: number, height: number): void {
    this.render('paint', width, height, [{ binding: 3, resource: { buffer } }]);
  }

  /** Gives nothing if the device is lost or has refused some work, or if the bytes were changed on their way. */
  read(buffer: GPUBuffer, size: number): Uint8Array | undefined {
    const bytes = new Uint8Array(Math.ceil(size / ROW_BYTES) * ROW_BYTES);
    for (let offset = 0; offset < size; offset += MAX_ROWS * ROW_BYTES) {
      const part = bytes.subarray(offset, offset + MAX_ROWS * ROW_BYTES);
      if (!this.readRows({ buffer, offset, size: Math.min(size - offset, part.length) }, part)) return undefined;
    }
    return bytes;
  }

  close(): void {
    this.accepted.destroy();
    this.context?.unconfigure();
  }

  private readRows(resource: GPUBufferBinding, bytes: Uint8Array): boolean {
    const [{ reader }, width, height] = [this, ROW_PIXELS + 1, bytes.length / ROW_BYTES];
    if (!reader) return false;
    this.render('encode', width, height, [{ binding: 0, resource }, { binding: 1, resource: { buffer: this.accepted } }]);
    Object.assign(reader.canvas, { width, height });
    reader.drawImage(this.element, 0, 0);
    const pixels = new Uint32Array(reader.getImageData(0, 0, width, height).data.buffer);
    const words = new Uint32Array(bytes.buffer, bytes.byteOffset, bytes.length / 4);
    for (let row = 0, from = 0, to = 0; row < height; row++) {
      let sum = this.submissions;
      for (const end = from + ROW_PIXELS; from < end; from += 4) {
        for (let i = 0; i < 3; i++) {
          words[to] = ((pixels[from + i] & 0xffffff) >>> (8 * i)) | (pixels[from + i + 1] << (24 - 8 * i));
          sum = (Math.imul(sum, 31) + words[to++]) >>> 0;
        }
      }
      if ((pixels[from++] & 0xffffff) !== (sum % MODULUS) + 1) return false;
    }
    return true;
  }

  private render(name: 'paint' | 'encode', width: number, height: number, entries: GPUBindGroupEntry[]): void {
    const { device, element, pipelines: { [name]: pipeline } } = this;
    if (element.width !== width || element.height !== height) Object.assign(element, { width, height });
    if (!this.context) {
      this.context = element.getContext('webgpu');
      this.context?.configure({ device, format: 'rgba8unorm', alphaMode: 'premultiplied' });
    }
    this.submit((encoder) => {
      if (!this.context) throw new Error('there is no WebGPU canvas');
      const view = this.context.getCurrentTexture().createView();
      const pass = encoder.beginRenderPass({ colorAttachments: [{ view, loadOp: 'clear', storeOp: 'store' }] });
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
      // The instance's number tells the shader the width, which spares a buffer.
      pass.draw(3, 1, 0, width);
      pass.end();
    });
  }
}
