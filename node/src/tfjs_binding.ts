// `tf.backend().binding`: TensorFlow's own ops, on tensors that are numbers.

import { addon } from './addon.js';
import { layoutOf, runtime } from './runtime.js';
import { type Attr, type Attrs, countOf, type DType, type Elements, ensure, NUMBERS, type Value } from './shared.js';

export interface TFEOpAttr {
  name: string;
  /** One of the binding's `TF_ATTR_*`. */
  type: number;
  value: boolean | number | object | string | number[];
}

export interface TensorMetadata {
  id: number;
  shape: number[];
  dtype: number;
}

const ATTR_TYPES = {
  TF_ATTR_STRING: 0, TF_ATTR_INT: 1, TF_ATTR_FLOAT: 2, TF_ATTR_BOOL: 3, TF_ATTR_TYPE: 4, TF_ATTR_SHAPE: 5,
} as const;

const tensors = new Map<number, Value>();
let nextId = 0;

export function dtypeOf(number: unknown): DType {
  const [name] = Object.entries(NUMBERS).find(([, other]) => other === number) ?? [];
  ensure(name !== undefined, () => `${JSON.stringify(number)} is not the number of a type that Tenrec has in Node`);
  return name as DType;
}

/** The op checks each value against its own declaration. */
export function attrsOf(attrs: readonly TFEOpAttr[]): Attrs {
  return Object.fromEntries(attrs.map(({ name, type, value }) => {
    ensure(value !== null && value !== undefined, () => `attr '${name}' has no value`);
    return [name, type === ATTR_TYPES.TF_ATTR_TYPE ? dtypeOf(value) : (value as Attr)];
  }));
}

function add(value: Value): TensorMetadata {
  tensors.set(nextId, value);
  return { id: nextId++, shape: value.shape, dtype: NUMBERS[value.dtype] };
}

function get(id: number): Value {
  const value = tensors.get(id);
  ensure(value !== undefined, () => `there is no tensor ${id}`);
  return value;
}

export const binding = {
  ...ATTR_TYPES,
  TF_FLOAT: NUMBERS.float32,
  TF_INT32: NUMBERS.int32,
  TF_INT64: NUMBERS.int64,
  TF_UINT8: NUMBERS.uint8,
  TF_BOOL: NUMBERS.bool,
  TF_COMPLEX64: NUMBERS.complex64,
  TF_STRING: NUMBERS.string,
  TF_RESOURCE: NUMBERS.resource,
  /** The release whose ops Tenrec has. */
  TF_Version: '2.22.0',

  createTensor(shape: number[], number: number, elements: Elements): number {
    const dtype = dtypeOf(number);
    const length = countOf(shape) * (dtype === 'string' ? 1 : layoutOf(dtype).parts);
    ensure(elements.length === length, () => `the shape [${shape.join()}] takes ${length} values, not ${elements.length}`);
    return add(runtime.write(elements, [...shape], dtype)).id;
  },

  deleteTensor(id: number): void {
    runtime.release(get(id));
    tensors.delete(id);
  },

  tensorDataSync: (id: number): Elements => runtime.readSync(get(id)),

  executeOp(name: string, attrs: readonly TFEOpAttr[], inputs: readonly number[], most: number): TensorMetadata[] {
    const outputs = runtime.runUntraced(name, inputs.map(get), attrsOf(attrs));
    if (outputs.length <= most) return outputs.map(add);
    outputs.forEach((output) => runtime.release(output));
    throw new Error(`${name} has ${outputs.length} outputs, not ${most}`);
  },

  getNumOfTensors: (): number => tensors.size,
  isUsingGpuDevice: (): boolean => addon.isOnGpu(),
};

export type TFJSBinding = typeof binding;
