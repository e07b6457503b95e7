// The life of the GPU: one context after another, with the runtime replaying its work on each.

import type { Device, DeviceLoss, PageContext } from '../device.js';
import type { WasmRuntime } from '../wasm.js';
import type { Context } from './context.js';
import { pageContext } from './open.js';
import { WebGl } from './webgl.js';
import { WebGpu } from './webgpu.js';

/** After a crash, a browser may leave the request for a new device unanswered. */
const REOPEN_PATIENCE_MS = 10_000;

export class Gpu {
  readonly runtime: WasmRuntime;
  private state: 'open' | 'opening' | 'gone' | 'closed' = 'open';
  /** Counts the contexts that were asked for, so that a late one is recognised. */
  private requests = 0;
  /** The runtime reports a hand-over as a loss, which is no news to the page. */
  private isLeavingByChoice = false;

  constructor(
    public context: Context,
    runtimeOf: (opener: Gpu) => WasmRuntime,
    /** The runtime reads it. */
    readonly journalBytes: number,
    private readonly announce: (loss: DeviceLoss) => void,
  ) {
    context.onNews = this.poll;
    this.runtime = runtimeOf(this);
  }

  get device(): Device {
    return this.runtime.core.isOnGpu() ? this.context.api : 'wasm';
  }

  /** How long `work` and what it launches take, in milliseconds. It gives its time on the host. */
  async time(work: () => number): Promise<number | { error: string }> {
    const [{ context }, { core }] = [this, this.runtime];
    core.flush();
    const start = context.timestamp?.();
    if (start) {
      const onHost = work();
      core.flush();
      return Math.max(onHost, ((await context.timestamp?.()) ?? NaN) - (await start) || 0);
    }
    if (!context.canBlock()) {
      work();
      return { error: "the device lacks the feature 'timestamp-query'" };
    }
    const [idle, ready] = [this.finish(), this.finish()];
    return Math.max(work(), this.finish() - ready - (ready - idle));
  }

  async handOver(given: PageContext): Promise<void> {
    const [previous, { core }] = [this.context, this.runtime];
    const context = pageContext(given);
    if (context?.api !== previous.api) {
      context?.close();
      throw new Error(`work started on ${previous.api}, so handOver takes { ${previous.api === 'webgl2' ? 'gl' : 'gpuDevice'} }`);
    }
    const isLoss = (): boolean => previous.loss() !== undefined;
    // Tensors that only the old context has are read from it if it still works, and else computed again.
    if (!isLoss()) await new Promise((resolve, reject) => core.checkpoint({ resolve, reject }));
    this.poll();
    this.isLeavingByChoice = !isLoss();
    try {
      await new Promise((resolve, reject) => {
        core.handOver(context, { resolve, reject });
        this.requests += 1;
        this.use(context);
      });
    } finally {
      this.poll();
      this.isLeavingByChoice = false;
    }
  }

  close(): void {
    this.runtime.flush();
    this.state = 'closed';
    this.runtime.core.free();
    this.context.close();
  }

  /** The runtime calls this after a loss. Only the page can replace a context of its own. */
  reopen(): void {
    const [{ api, isShared }, request] = [this.context, ++this.requests];
    const settle = (context?: Context): void => {
      if (request !== this.requests || this.state !== 'opening') return context?.close();
      if (context) this.use(context);
      else this.state = 'gone';
      // Not at once: the runtime may be the caller.
      queueMicrotask(this.poll);
    };
    this.state = 'opening';
    if (isShared) settle();
    else if (api === 'webgl2') settle(WebGl.open());
    else {
      const timer = setTimeout(settle, REOPEN_PATIENCE_MS);
      void WebGpu.open().then(settle).finally(() => clearTimeout(timer));
    }
  }

  /** The runtime asks for the outcome of `reopen` here. */
  opened(): Context | undefined {
    if (this.state === 'gone') throw new Error('there is no GPU');
    return this.state === 'open' ? this.context : undefined;
  }

  /** Blocks until the GPU is idle, by reading the result of an op that is too large to stay on the host. */
  private finish(): number {
    const { runtime } = this;
    const zeros = runtime.write([], [256], 'float32');
    const [result] = runtime.launch({ name: 'Neg', attrs: '{}', key: 'Neg' }, [zeros]);
    runtime.readSync(result);
    for (const value of [zeros, result]) runtime.release(value);
    return performance.now();
  }

  private use(context: Context): void {
    this.context.close();
    [this.context, this.state, context.onNews] = [context, 'open', this.poll];
  }

  private readonly poll = (): void => {
    if (this.state === 'closed') return;
    this.runtime.core.poll();
    const reason = this.runtime.core.takeLoss();
    if (reason === undefined || this.isLeavingByChoice) return;
    this.announce({ reason, outcome: this.device === 'wasm' ? 'moved-to-wasm' : 'reopened' });
  };
}
