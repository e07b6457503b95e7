// A copy of a video's frame or a canvas, which the browser keeps on its GPU. It outlives the loss of Tenrec's context.

/** A picture that is needed for longer is no passing frame, and is read back so that it outlives a crash too. */
const LONGEST_FRAME_MS = 1000;
const MAX_SPARE = 2;
const spare: OffscreenCanvasRenderingContext2D[] = [];

export class Snapshot {
  private readonly context: OffscreenCanvasRenderingContext2D;

  constructor(
    source: CanvasImageSource,
    readonly width: number,
    readonly height: number,
  ) {
    const context = spare.pop() ?? new OffscreenCanvas(1, 1).getContext('2d');
    if (!context) throw new Error('the browser gives no 2d context');
    Object.assign(context.canvas, { width, height: height + 1 });
    context.drawImage(source, 0, 0, width, height);
    context.fillRect(0, height, 1, 1);
    this.context = context;
  }

  /** It has one row more than the picture, with a mark that a crash of the browser's GPU would erase. */
  get canvas(): OffscreenCanvas {
    return this.context.canvas;
  }

  /** What the journal calls. `layOut` turns RGBA bytes into those of the tensor. */
  backup(layOut: (rgba: Uint8ClampedArray) => ArrayBufferLike): { restore(): Uint8Array | undefined; release(): void } {
    const { context, width, height } = this;
    let saved: Uint8Array | undefined;
    const restore = (): Uint8Array | undefined => {
      if (saved) return saved;
      const [{ data }, end] = [context.getImageData(0, 0, width, height + 1), 4 * width * height];
      return data[end + 3] === 255 ? new Uint8Array(layOut(data.subarray(0, end))) : undefined;
    };
    const timer = setTimeout(() => (saved = restore()), LONGEST_FRAME_MS);
    const release = (): void => {
      clearTimeout(timer);
      // A browser may move a canvas that was read to the host.
      if (!saved && spare.length < MAX_SPARE) spare.push(context);
    };
    return { restore, release };
  }
}
