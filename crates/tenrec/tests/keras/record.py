"""Writes recorded/: small Keras models, and what Keras computes with them.

It needs TensorFlow 2.22, Keras 3.16 and tf_keras 2.22. With a folder as its argument it writes
there instead, and every model in every format.
"""

import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import cases
import h5py
import keras
import numpy as np
import tensorflow as tf
import tf_keras

IS_ALL = len(sys.argv) > 1
OUT = Path(sys.argv[1]) if IS_ALL else Path(__file__).parent / "recorded"
WITHOUT_HDF5 = (cases.vocabularies, cases.quantized, cases.rarities)


def encode(value):
    array = np.asarray(value)
    if array.dtype == object:
        texts = [it.decode() if isinstance(it, bytes) else it for it in array.flat]
        return ["string", array.shape, texts]
    return [array.dtype.name, array.shape, [float(f"{x:.6g}") for x in array.astype(float).flat]]


def note(name, runs, **more):
    """`runs` are pairs of inputs and outputs, by name."""
    sides = [[{key: encode(x) for key, x in side.items()} for side in run] for run in runs]
    with open(OUT / "results.jsonl", "a") as file:
        print(json.dumps({"file": name, "runs": sides, **more}, separators=(",", ":")), file=file)


def vary(model):
    """Keras starts biases and statistics at values that would hide a mistake."""
    random = np.random.default_rng(1)
    for weight in model.weights:
        name = getattr(weight, "name", "")
        is_fixed = any(word in name for word in ["_scale", "g_idx", "idf", "summary", "Variable"])
        if hasattr(weight, "assign") and "float" in str(weight.dtype) and not is_fixed:
            low = 0.5 if "variance" in name else -1
            weight.assign(random.uniform(low, 1, weight.shape).round(2))
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()


def save(model, name, is_compressed=True):
    model.save(OUT / name)
    if name.endswith(".keras") and is_compressed and not IS_ALL:
        with zipfile.ZipFile(OUT / name) as old:
            files = {it: old.read(it) for it in old.namelist()}
        with zipfile.ZipFile(OUT / name, "w", zipfile.ZIP_DEFLATED) as new:
            for member, content in files.items():
                new.writestr(member, content)


def record_case(case, library):
    library.backend.clear_session()
    inputs, outputs = case(library)
    model = library.Model([x for x, _ in inputs], outputs)
    vary(model)
    values = {x._keras_history[0].name: value for x, value in inputs}
    results = model([tf.constant(value) for value in values.values()], training=False)
    has_hdf5 = case is cases.nesting or IS_ALL and case not in WITHOUT_HDF5
    for extension in ["keras", "h5"][: 1 + has_hdf5]:
        name = f"{case.__name__}{library.__version__[0]}.{extension}"
        save(model, name)
        note(name, [(values, results)])


def small_model(library):
    k = library.layers
    layers = [
        library.Input((3, 2), name="x"),
        k.Dense(2, trainable=False, name="base"),
        k.BatchNormalization(name="norm"),
        k.Bidirectional(k.GRU(2), name="both"),
        k.Dense(2, name="head"),
    ]
    model = library.Sequential(layers)
    vary(model)
    return model, np.linspace(-1, 1, 12, dtype=np.float32).reshape(2, 3, 2)


def record_gradients():
    model, x = small_model(keras)
    with tf.GradientTape() as tape:
        y = model(x, training=False)
        loss = tf.reduce_sum(y**2)
    gradients = [encode(it) for it in tape.gradient(loss, model.trainable_weights)]
    save(model, "small.keras", is_compressed=False)
    note("small.keras", [({"x": x}, {"head": y})], gradients=gradients)


def record_state():
    k, x = keras.layers, np.float32([[[1], [-2]]])
    model = keras.Sequential([keras.Input((2, 1), 1, name="x"), k.LSTM(2, stateful=True, name="y")])
    vary(model)
    save(model, "stateful.keras")
    note("stateful.keras", [({"x": x}, {"y": model(x)}) for _ in range(3)])


def rewrite(source, target, options, **file_options):
    """Copies an HDF5 file, with `options(data)` for each dataset."""
    with h5py.File(source) as old, h5py.File(target, "w", **file_options) as new:

        def copy(name, item):
            if isinstance(item, h5py.Dataset):
                made = new.create_dataset(name, data=item[()], **options(item))
            else:
                made = new.require_group(name)
            made.attrs.update(item.attrs)

        new.attrs.update(old.attrs)
        old.visititems(copy)


def record_containers():
    """One Keras 2 model in the forms that tools leave it in."""
    model, x = small_model(tf_keras)
    run = [({"x": x}, {"head": model(x)})]
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "plain.h5")
        model.save(plain)
        packing = {"compression": "gzip", "shuffle": True, "fletcher32": True}
        rewrite(
            plain,
            OUT / "packed.h5",
            lambda it: {"chunks": tuple(min(n, 4) for n in it.shape), **packing},
        )
        rewrite(plain, OUT / "latest.h5", lambda _: {}, libver="latest")
        with h5py.File(OUT / "latest.h5", "a") as file:
            # So many that they need dense storage, with a tree of two levels.
            for number in range(70):
                file["model_weights"][f"unused_{number}"] = file["model_weights/head/head/bias:0"]
                file.attrs[f"unused_{number}"] = number
            file.attrs["model_config"] = np.bytes_(file.attrs["model_config"] + " " * 4096)
    for name in ["packed.h5", "latest.h5"]:
        note(name, run)

    # As `tensorflowjs_converter` writes it.
    (OUT / "layers").mkdir()
    specs = [
        {"name": it.name[:-2], "shape": list(it.shape), "dtype": "float32"} for it in model.weights
    ]
    topology = {"keras_version": "2.15.0", "model_config": json.loads(model.to_json())}
    manifest = [{"paths": ["weights.bin"], "weights": specs}]
    (OUT / "layers/model.json").write_text(
        json.dumps({"modelTopology": topology, "weightsManifest": manifest})
    )
    (OUT / "layers/weights.bin").write_bytes(b"".join(it.tobytes() for it in model.get_weights()))
    note("layers", run)


def record_refused():
    class Attention(keras.layers.Layer):
        def call(self, x):
            return x

    inner = keras.Sequential([Attention(name="mine")])
    layers = [keras.Input((2,)), keras.layers.Lambda(lambda x: x, name="code"), inner]
    save(keras.Sequential(layers), "custom.keras")
    with zipfile.ZipFile(OUT / "custom.keras") as old:
        files = {it: old.read(it) for it in old.namelist()}
    # The function's code names this file by its full path.
    config = json.loads(files["config.json"])
    config["config"]["layers"][1]["config"]["function"]["config"]["code"] = ""
    with zipfile.ZipFile(OUT / "custom.keras", "w", zipfile.ZIP_DEFLATED) as new:
        for member, content in (files | {"config.json": json.dumps(config)}).items():
            new.writestr(member, content)

    with h5py.File(OUT / "linked.h5", "w") as file:
        file["kernel"] = h5py.ExternalLink("packed.h5", "/")
    with h5py.File(OUT / "external.h5", "w") as file:
        file.create_dataset("kernel", (2,), "f4", external=[("packed.h5", 0, 8)])
    with h5py.File(OUT / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout((2,), "f4")
        layout[:] = h5py.VirtualSource("packed.h5", "model_weights/head/head/bias:0", (2,))
        file.create_virtual_dataset("kernel", layout)
    with h5py.File(OUT / "weights.h5", "w") as file:
        file["dense/kernel"] = [1.0]


def record_checkpoint():
    v1, x = tf.compat.v1, np.float32([[1, -2], [3, 0.5]])
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, labels = (v1.placeholder(tf.float32, [None, 2], name) for name in ["x", "labels"])
        kernel = v1.get_variable(
            "kernel", initializer=[[1.0, 2.0], [-1.0, 0.5]], use_resource=False
        )
        bias = v1.get_variable("bias", initializer=[0.5, -0.5], use_resource=True)
        logits = tf.add(inputs @ kernel, bias, name="logits")
        scores = tf.nn.softmax(logits, name="scores")
        loss = tf.reduce_mean((logits - labels) ** 2, name="loss")
        step = v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(save_relative_paths=True)
        for number in [1, 2]:
            session.run(step, {inputs: x, labels: x})
            saver.save(session, str(OUT / "tf1/model.ckpt"), number)
        results = session.run({"scores": scores, "loss": loss}, {inputs: x, labels: x})
        note("tf1", [({"x": x, "labels": x}, results)])


if __name__ == "__main__":
    if not IS_ALL:
        shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    for library in [keras, tf_keras]:
        library.utils.set_random_seed(0)
        for case in cases.CASES:
            if library is keras or case is not cases.quantized:
                record_case(case, library)
    record_gradients()
    record_state()
    record_containers()
    record_refused()
    record_checkpoint()
