// A counted reference to a tensor's elements, which may be yet to be computed.

/** Whatever computes promised elements on demand. */
export interface Promiser {
  flush(): void;
}

let clock = 0;

/** Orders the making of handles against other events. */
export function tick(): number {
  return ++clock;
}

export class Handle {
  references = 1;
  readonly born = tick();
  /** A lone number that the host wrote, or a literal as text. Handles with the same content can stand for each other. */
  content: number | string | undefined;
  /** Each is called when the last reference goes. */
  dependents: Set<() => void> | undefined;
  /** The core's number for the elements, who will compute them, or why that failed. */
  source: number | Promiser | Error;

  constructor(source: number | Promiser) {
    this.source = source;
  }

  /** The core's number. Asking for it computes what was promised. */
  get id(): number {
    if (typeof this.source === 'number') return this.source;
    if (this.source instanceof Error) throw this.source;
    this.source.flush();
    return this.id;
  }

  retain(): this {
    this.references += 1;
    return this;
  }

  isSameAs(other: Handle): boolean {
    return this === other || (this.content !== undefined && Object.is(this.content, other.content));
  }
}
