// What this package takes from the browser's. Only this module is bundled, so that there is one copy.

export { Backend, registerKernels } from '../../web/src/backend.js';
export type { Core, CoreModel, CoreOp, Resolvers } from '../../web/src/core.js';
export { messageOf } from '../../web/src/files.js';
export { shortenGraphModels } from '../../web/src/graph-models.js';
export { kernels } from '../../web/src/kernels/index.js';
export { ensure, type Kernel, type Kernels, listOf } from '../../web/src/kernels/kernel.js';
export { load } from '../../web/src/model.js';
export { ensureFits, nearest, witnesses } from '../../web/src/narrowing.js';
export { type Attr, type Attrs, decode, encode, Runtime, toJson } from '../../web/src/runtime.js';
export type { Scope } from '../../web/src/scope.js';
export { countOf, type DType, type Elements, type Numbers, NUMBERS, type Value } from '../../web/src/value.js';
