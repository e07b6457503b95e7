// What a SavedModel offers, read without loading it.

import { readFile } from 'node:fs/promises';
import { join } from 'node:path';

import type * as tf from '@tensorflow/tfjs';

import { addon } from './addon.js';
import { DataType, type GraphJson, type SavedModel, savedModel, type TensorInfo } from './proto/api_pb.js';
import { type DType, ensure, messageOf, nearest, NUMBERS } from './shared.js';

/** Entries among the signatures that name an op, and are not for calling. */
const NOT_SIGNATURES = ['__saved_model_init_op', '__saved_model_train_op'];

export function getEnumKeyFromValue(members: Readonly<Record<string, number>>, value: number): string | undefined {
  return Object.keys(members).find((key) => members[key] === value);
}

export async function readSavedModelProto(path: string): Promise<SavedModel> {
  const file = join(path, 'saved_model.pb');
  try {
    return savedModel(JSON.parse(addon.describeSavedModel(await readFile(file))) as GraphJson[]);
  } catch (cause) {
    const isMissing = ['ENOENT', 'ENOTDIR'].includes((cause as NodeJS.ErrnoException).code ?? '');
    const message = isMissing ? `There is no saved_model.pb file in the directory: ${path}` : `${file}: ${messageOf(cause)}`;
    throw new Error(message, { cause });
  }
}

function describe(tensors: ReadonlyMap<string, TensorInfo>): Record<string, tf.ModelTensorInfo> {
  return Object.fromEntries([...tensors].map(([key, tensor]) => {
    const dtype = getEnumKeyFromValue(NUMBERS, tensor.getDtype()) as DType | undefined;
    return [key, {
      dtype: (dtype && nearest(dtype)) as tf.DataType,
      tfDtype: getEnumKeyFromValue(DataType, tensor.getDtype()),
      name: tensor.getName(),
      shape: tensor.getTensorShape().getDimList() as unknown as number[],
    }];
  }));
}

/** The tags and the signatures of each graph of the SavedModel in the folder `path`. */
export async function getMetaGraphsFromSavedModel(path: string): Promise<tf.MetaGraph[]> {
  return (await readSavedModelProto(path)).getMetaGraphsList().map((graph) => {
    const signatures = [...graph.getSignatureDefMap()].filter(([name]) => !NOT_SIGNATURES.includes(name));
    const entries = signatures.map(([name, signature]) => {
      return [name, { inputs: describe(signature.getInputsMap()), outputs: describe(signature.getOutputsMap()) }] as const;
    });
    return { tags: graph.getMetaInfoDef().getTagsList(), signatureDefs: Object.fromEntries(entries) };
  });
}

export function getSignatureDefEntryFromMetaGraphInfo(
  graphs: readonly tf.MetaGraph[], tags: readonly string[], signature: string,
): tf.SignatureDefEntry {
  const graph = graphs.find((other) => other.tags.length === tags.length && other.tags.every((tag) => tags.includes(tag)));
  ensure(graph !== undefined, () => `The SavedModel does not have tags: ${tags.join()}`);
  ensure(Object.hasOwn(graph.signatureDefs, signature), () => `The SavedModel does not have signature: ${signature}`);
  return graph.signatureDefs[signature];
}
