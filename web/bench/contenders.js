// Each contender opens a model, and gives a function that runs it from arrays to arrays.

const { tf } = self;
const ARRAYS = { float32: Float32Array, int32: Int32Array, int8: Int8Array, uint8: Uint8Array };
const TEXT = 'function add(a, b) {\n  return a + b;\n}\n'.repeat(8);

/** The same input for every contender. An open batch is 1, and other open sizes are `size`. */
function sample({ dtype, shape: declared }, size) {
  const shape = Array.from(declared, (length, axis) => (length > 0 ? length : axis === 0 ? 1 : size));
  const length = shape.reduce((count, side) => count * side, 1);
  if (dtype === 'string') return { dtype, shape, data: Array(length).fill(TEXT) };
  let state = 1;
  const random = () => (state = (state * 48271) % 0x7fffffff) / 0x7fffffff;
  return { dtype, shape, data: ARRAYS[dtype].from({ length }, () => random() * (dtype === 'float32' ? 1 : 128)) };
}

function onTensors(specs, size, run) {
  const samples = specs.map((spec) => [spec.name, sample(spec, size)]);
  return async () => {
    const inputs = Object.fromEntries(samples.map(([name, { data, shape, dtype }]) => [name, tf.tensor(data, shape, dtype)]));
    const outputs = await run(inputs);
    const arrays = await Promise.all(outputs.map((tensor) => tensor.data()));
    tf.dispose([inputs, outputs]);
    return arrays;
  };
}

async function graphModel(url, size) {
  const model = await tf.loadGraphModel(url);
  const waits = Object.values(model.executor.graph.nodes).some(({ category }) => ['control', 'dynamic'].includes(category));
  return onTensors(model.inputs, size, async (inputs) => [await model[waits ? 'executeAsync' : 'execute'](inputs)].flat());
}

async function useTenrec(threads) {
  const tenrec = await import('../dist/tenrec.js');
  await tenrec.register(tf, { device: 'wasm', threads });
  await tf.setBackend('tenrec');
  return tenrec;
}

export const contenders = {
  async 'Tenrec, unchanged'(url, { size, threads }) {
    await useTenrec(threads);
    return graphModel(url, size);
  },

  async 'Tenrec, loadModel'(url, { size, threads }) {
    const model = await (await useTenrec(threads)).loadModel(url);
    return onTensors(model.inputs, size, async (inputs) => Object.values(await model.run(inputs)));
  },

  async 'stock wasm'(url, { size, threads }) {
    tf.wasm.setWasmPaths('/bench/node_modules/@tensorflow/tfjs-backend-wasm/dist/');
    tf.wasm.setThreadsCount(threads);
    await tf.setBackend('wasm');
    return graphModel(url, size);
  },

  async 'LiteRT.js'(url, { size, threads }) {
    const { loadAndCompile, loadLiteRt, Tensor } = await import('@litertjs/core');
    await loadLiteRt('/bench/node_modules/@litertjs/core/wasm/', { threads: threads > 1 });
    const model = await loadAndCompile(url, { accelerator: 'wasm', cpuOptions: { numThreads: threads } });
    const samples = model.getInputDetails().map((spec) => sample(spec, size));
    return async () => {
      const inputs = samples.map(({ data, shape }) => new Tensor(data, shape));
      const outputs = await model.run(inputs);
      const arrays = outputs.map((tensor) => tensor.toTypedArray());
      [...inputs, ...outputs].forEach((tensor) => tensor.delete());
      return arrays;
    };
  },

  async 'ONNX Runtime'(url, { size, threads }) {
    const { env, InferenceSession, Tensor } = await import('onnxruntime-web');
    env.wasm.numThreads = threads;
    const session = await InferenceSession.create(url);
    const inputs = Object.fromEntries(session.inputMetadata.map(({ name, type, shape: declared }) => {
      const { data, shape } = sample({ dtype: type, shape: declared }, size);
      return [name, new Tensor(type, data, shape)];
    }));
    return async () => Object.values(await session.run(inputs)).map(({ data }) => data);
  },
};
