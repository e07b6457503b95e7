// A map from the ids of tensors. A `Map` would rebuild itself as they come and go, and fill the old heap with its tables.

import type { DataId } from './value.js';

const SLOT = Symbol('slot');

/** An id is in one back end at a time, and remembers its slot there. */
type Id = DataId & { [SLOT]?: number };

export class DataTable<T> {
  private readonly slots: ({ id: Id; value: T } | undefined)[] = [];
  private readonly vacant: number[] = [];

  get size(): number {
    return this.slots.length - this.vacant.length;
  }

  keys(): DataId[] {
    return this.slots.flatMap((entry) => (entry ? [entry.id] : []));
  }

  has(id: Id): boolean {
    return this.get(id) !== undefined;
  }

  get(id: Id): T | undefined {
    const entry = this.slots[id[SLOT] ?? 0];
    return entry?.id === id ? entry.value : undefined;
  }

  set(id: Id, value: T): void {
    this.delete(id);
    this.slots[(id[SLOT] = this.vacant.pop() ?? this.slots.length)] = { id, value };
  }

  delete(id: Id): void {
    if (!this.has(id)) return;
    this.slots[id[SLOT]!] = undefined;
    this.vacant.push(id[SLOT]!);
  }
}
