// The part of tfjs-node's protobuf classes that describes a SavedModel's signatures.

export const DataType = {
  DT_INVALID: 0, DT_FLOAT: 1, DT_DOUBLE: 2, DT_INT32: 3, DT_UINT8: 4, DT_INT16: 5, DT_INT8: 6, DT_STRING: 7, DT_COMPLEX64: 8,
  DT_INT64: 9, DT_BOOL: 10, DT_QINT8: 11, DT_QUINT8: 12, DT_QINT32: 13, DT_BFLOAT16: 14, DT_QINT16: 15, DT_QUINT16: 16,
  DT_UINT16: 17, DT_COMPLEX128: 18, DT_HALF: 19, DT_RESOURCE: 20, DT_VARIANT: 21, DT_UINT32: 22, DT_UINT64: 23,
} as const;

/** A size, or -1. Programs read it by `getSize()` or as `array[0]`, and it converts to a number. */
export class Dim {
  readonly array: [number];

  constructor(size: number) {
    this.array = [size];
  }

  getSize(): number {
    return this.array[0];
  }

  [Symbol.toPrimitive](): number {
    return this.getSize();
  }
}

class FieldMap<T> extends Map<string, T> {
  getLength(): number {
    return this.size;
  }
}

function fieldMap<A, B>(fields: Record<string, A>, message: (field: A) => B): FieldMap<B> {
  return new FieldMap(Object.keys(fields).sort().map((key) => [key, message(fields[key])]));
}

interface TensorJson {
  name: string;
  dtype: number;
  shape: number[];
}

/** What the addon says of a `MetaGraphDef`. */
export interface GraphJson {
  tags: string[];
  signatures: Record<string, Record<'inputs' | 'outputs', Record<string, TensorJson>>>;
}

const tensorInfo = ({ name, dtype, shape }: TensorJson) => ({
  getName: () => name,
  getDtype: () => dtype,
  getTensorShape: () => ({ getDimList: () => shape.map((size) => new Dim(size)) }),
});

const metaGraph = ({ tags, signatures }: GraphJson) => ({
  getMetaInfoDef: () => ({ getTagsList: () => tags }),
  getSignatureDefMap: () => fieldMap(signatures, ({ inputs, outputs }) => ({
    getInputsMap: () => fieldMap(inputs, tensorInfo),
    getOutputsMap: () => fieldMap(outputs, tensorInfo),
  })),
});

export const savedModel = (graphs: GraphJson[]) => ({ getMetaGraphsList: () => graphs.map(metaGraph) });

export type SavedModel = ReturnType<typeof savedModel>;
export type TensorInfo = ReturnType<typeof tensorInfo>;
