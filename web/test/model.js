// A graph model small enough to check by hand: y = relu(x . w + b), with 64 inputs and 96 outputs.

export const [INPUTS, OUTPUTS] = [64, 96];
export const weights = Float32Array.from({ length: (INPUTS + 1) * OUTPUTS }, (_, i) => Math.sin(i));

const float = { type: 'DT_FLOAT' };
const dims = (sizes) => ({ dim: sizes.map((size) => ({ size: String(size) })) });
const constant = (name, sizes) => ({
  name, op: 'Const', attr: { dtype: float, value: { tensor: { dtype: 'DT_FLOAT', tensorShape: dims(sizes) } } },
});
const no = { b: false };

/** An input of another `type` is cast first, and a `result` type is cast to last. */
function json(weightFile, type = float, result = undefined) {
  return JSON.stringify({
    format: 'graph-model',
    modelTopology: {
      node: [
        { name: 'x', op: 'Placeholder', attr: { dtype: type, shape: { shape: dims([-1, INPUTS]) } } },
        { name: 'floats', op: 'Cast', input: ['x'], attr: { SrcT: type, DstT: float } },
        constant('w', [INPUTS, OUTPUTS]),
        constant('b', [OUTPUTS]),
        { name: 'product', op: 'MatMul', input: ['floats', 'w'], attr: { T: float, transpose_a: no, transpose_b: no } },
        { name: 'sum', op: 'AddV2', input: ['product', 'b'], attr: { T: float } },
        { name: 'y', op: 'Relu', input: ['sum'], attr: { T: float } },
        ...(result ? [{ name: 'z', op: 'Cast', input: ['y'], attr: { SrcT: float, DstT: result } }] : []),
      ],
      versions: { producer: 1 },
    },
    weightsManifest: [{
      paths: [weightFile],
      weights: [{ name: 'w', shape: [INPUTS, OUTPUTS], dtype: 'float32' }, { name: 'b', shape: [OUTPUTS], dtype: 'float32' }],
    }],
  });
}

/** Sound models and broken ones, by path. */
export const files = {
  '/models/good.json': json('weights.bin'),
  '/models/bytes.json': json('weights.bin', { type: 'DT_UINT8' }),
  '/models/to-bytes.json': json('weights.bin', float, { type: 'DT_UINT8' }),
  '/models/to-doubles.json': json('weights.bin', float, { type: 'DT_DOUBLE' }),
  '/models/to-longs.json': json('weights.bin', float, { type: 'DT_INT64' }),
  '/models/halves.json': json('weights.bin', { type: 'DT_HALF' }),
  '/models/strays.json': json('../weights.bin'),
  '/models/weights.bin': new Uint8Array(weights.buffer),
  '/models/lacks-weights.json': json('missing.bin'),
  '/models/truncated.json': json('half.bin'),
  '/models/half.bin': new Uint8Array(weights.buffer, 0, 2 * weights.length),
  '/models/page.json': '<!doctype html>',
};

export function predict(x) {
  return Array.from({ length: (x.length / INPUTS) * OUTPUTS }, (_, i) => {
    const [row, column] = [Math.floor(i / OUTPUTS), i % OUTPUTS];
    let sum = weights[INPUTS * OUTPUTS + column];
    for (let k = 0; k < INPUTS; k++) sum += x[row * INPUTS + k] * weights[k * OUTPUTS + column];
    return Math.max(sum, 0);
  });
}
