// The browser's kernels, and where tfjs-node's behave otherwise.

import type * as tf from '@tensorflow/tfjs';

import { addon } from './addon.js';
import { ensure, type Kernel, type Kernels, kernels as shared, listOf } from './shared.js';

const concat = shared.Concat as Kernel<tf.ConcatAttrs>;
const conv3d = shared.Conv3D as Kernel<tf.Conv3DAttrs>;

export const kernels: Kernels = {
  ...shared,
  Concat(cx, inputs, attrs: tf.ConcatAttrs) {
    const areScalars = inputs[0].shape.length === 0 && attrs.axis === 0;
    return areScalars ? cx.run('ConcatV2', [...listOf(inputs), 0]) : concat(cx, inputs, attrs);
  },
  Conv3D(cx, inputs, attrs: tf.Conv3DAttrs) {
    const [depth = 1] = [attrs.dilations].flat();
    ensure(depth === 1 || addon.isOnGpu(), () => 'conv3d on the CPU takes no dilation in depth');
    return conv3d(cx, inputs, attrs);
  },
};
