"""Records what TensorFlow and Keras compute, so that the tests need neither.

pip install tensorflow safetensors && python record.py
"""

import inspect
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from cases import Case, cases, singles
from safetensors.numpy import save_file
from tensorflow.python.framework.function import Defun

RECORDED = Path(__file__).resolve().parent / "recorded"


def encoded(tensor: Any) -> list[Any] | None:
    """The dtype, shape and elements, with 7 digits of each float."""
    if tensor is None:
        return None
    array = np.asarray(tf.convert_to_tensor(tensor))
    return [array.dtype.name, array.shape, [float(f"{x:.7g}") for x in array.astype(float).flat]]


def weighted_sum(outputs: Sequence[Any]) -> Any:
    """The loss that the tests use too: element `i` of each output counts `cos(i + 1)` times."""
    flat = [tf.cast(tf.reshape(y, [-1]), tf.float64) for y in outputs if y.dtype.is_floating]
    weights = [tf.cos(tf.cast(tf.range(tf.size(y)) + 1, tf.float64)) for y in flat]
    return tf.add_n([tf.reduce_sum(y * weight) for y, weight in zip(flat, weights, strict=True)])


def op_gradients(case: Case) -> dict[str, Any]:
    """A gradient is null where TensorFlow has none."""
    arguments = tf.nest.map_structure(tf.constant, case.inputs)
    inputs = tf.nest.flatten(arguments)
    sources = [i for i, x in enumerate(inputs) if x.dtype.is_floating and i not in case.fixed]
    gradients = [None] * len(sources)
    if case.has_reference:
        op = getattr(tf.raw_ops, case.op)
        names = list(inspect.signature(op).parameters)[: len(arguments)]
        with tf.GradientTape() as tape:
            tape.watch([inputs[i] for i in sources])
            outputs = tf.nest.flatten(op(**dict(zip(names, arguments, strict=True)), **case.attrs))
            loss = weighted_sum(outputs[: case.outputs])
        gradients = tape.gradient(loss, [inputs[i] for i in sources])
    return {
        "op": case.op,
        "attrs": case.attrs,
        "inputs": [encoded(x) for x in inputs],
        "outputs": case.outputs,
        "sources": sources,
        "has_slopes": case.has_slopes,
        "gradients": [encoded(gradient) for gradient in gradients],
    }


def optimizer_paths() -> Iterator[dict[str, Any]]:
    """Where 20 steps on the sum of fourth powers lead."""
    optimizers = {
        "sgd": keras.optimizers.SGD(0.05),
        "momentum": keras.optimizers.SGD(0.05, momentum=0.9),
        "nesterov": keras.optimizers.SGD(0.05, momentum=0.9, nesterov=True),
        "adam": keras.optimizers.Adam(0.05),
        "tuned adam": keras.optimizers.Adam(0.05, beta_1=0.8, beta_2=0.9, epsilon=0.01),
        "adamw": keras.optimizers.AdamW(0.05, weight_decay=0.2),
    }
    for name, optimizer in optimizers.items():
        weights = keras.Variable([1.0, -0.5, 0.01, 0.0])
        for _ in range(20):
            optimizer.apply([4 * weights.value**3], [weights])
        yield {"name": name, "weights": encoded(weights.value)}


def fresh(name: str) -> str:
    shutil.rmtree(RECORDED / name, ignore_errors=True)
    return str(RECORDED / name)


def model_record(name: str, x: Any, y: Any, gradients: dict[str, Any]) -> dict[str, Any]:
    named = {key: encoded(gradient) for key, gradient in gradients.items()}
    return {"name": name, "x": encoded(x), "y": encoded(y), "gradients": named}


def exported(
    name: str, function: Callable[[Any], Any], weights: list[Any], x: Any
) -> dict[str, Any]:
    """Saves `function`, which uses `weights`, and differentiates what was saved."""
    root = tf.Module()
    root.weights = weights
    spec = tf.TensorSpec([None, *x.shape[1:]], x.dtype, "x")
    serve = tf.function(lambda x: {"y": function(x)}, input_signature=[spec])
    tf.saved_model.save(root, fresh(name), signatures=serve)
    with tf.GradientTape() as tape:
        y = function(x)
        loss = weighted_sum([y])
    trainable = {
        weight.name.removesuffix(":0"): weight for weight in root.weights if weight.trainable
    }
    return model_record(name, x, y, tape.gradient(loss, trainable))


def keras_model() -> dict[str, Any]:
    """An embedding, both normalizations, a loop over tensor lists, and a frozen layer."""
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((4,), dtype="int32"),
        keras.layers.Embedding(5, 3),
        keras.layers.BatchNormalization(),
        keras.layers.LSTM(2, return_sequences=True),
        keras.layers.Dense(3, trainable=False),
        keras.layers.LayerNormalization(),
    ]
    model = keras.Sequential(layers, name="net")
    weights = [weight.value for weight in model.weights]
    return exported("keras", model, weights, tf.constant([[0, 4, 4, 1], [2, 0, 4, 1]]))


def flow_model() -> dict[str, Any]:
    """Nested calls, branches, a loop, a stopped gradient, and a fused batch norm that trains."""
    scale, table = tf.Variable([0.5, -1.5], name="scale"), tf.Variable(singles(3, 2), name="table")
    inner = tf.function(lambda x: tf.tanh(x * scale) + tf.stop_gradient(x * scale))

    def function(x: Any) -> Any:
        y = tf.cond(tf.reduce_sum(x) > -100, lambda: inner(x), lambda: x * scale * scale)
        _, y = tf.while_loop(
            lambda i, _: i < 3, lambda i, y: (i + 1, inner(y) + tf.gather(table, i)), (0, y)
        )
        y = tf.switch_case(tf.shape(x)[0] - 2, [lambda: y, lambda: y * scale])
        images = tf.reshape(y, [-1, 1, 1, 2])
        return tf.compat.v1.nn.fused_batch_norm(images, scale, table[0])[0]

    return exported("flow", tf.function(function), [scale, table], tf.constant(singles(3, 2)))


def old_model() -> dict[str, Any]:
    """TF1's references, branches and loops."""
    v1, given = tf.compat.v1, singles(3, 2)
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        scale = v1.Variable([0.5, -1.5], name="scale", use_resource=False)
        shift = v1.Variable(0.25, name="shift", use_resource=False, trainable=False)
        y = tf.cond(tf.reduce_sum(x) > 100, lambda: x, lambda: x * scale)
        _, y = tf.while_loop(
            lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y * scale + shift)), (0, y)
        )
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, fresh("old"), {"x": x}, {"y": y})
        result, gradient = session.run([y, tf.gradients(weighted_sum([y]), scale)[0]], {x: given})
    return model_record("old", given, result, {"scale": gradient})


def custom_model() -> dict[str, Any]:
    """Custom gradients that capture tensors and variables, branch, and leave inputs out."""
    scale = tf.Variable([0.5, -1.5], name="scale")
    strength = tf.Variable(0.75, name="strength", trainable=False)

    @tf.custom_gradient
    def soft(x: Any, _: Any) -> Any:
        power = tf.exp(x)
        return tf.math.log1p(power), lambda dy: (3 * dy * power, None)

    @tf.custom_gradient
    def scaled(x: Any) -> Any:
        def gradient(dy: Any, variables: Any) -> Any:
            return 2 * dy * scale, [5 * tf.reduce_sum(dy * x, 0) for _ in variables]

        return x * scale, gradient

    @tf.custom_gradient
    def reverse(x: Any) -> Any:
        return x + 0, lambda dy: tf.cond(tf.size(dy) > 1, lambda: -strength * dy, lambda: dy)

    inner = tf.function(lambda x: soft(x, tf.constant(1)))

    def function(x: Any) -> Any:
        with tf.compat.v1.get_default_graph().gradient_override_map({"Round": "Identity"}):
            rounded = tf.round(3 * x * scale)
        return reverse(scaled(inner(rounded) + inner(x * scale)))

    return exported("custom", tf.function(function), [scale, strength], tf.constant(singles(3, 2)))


def looping_custom_model() -> dict[str, Any]:
    """A custom gradient in a loop. A copy is saved without it."""
    scale = tf.Variable([0.5, -1.5], name="scale")

    @tf.custom_gradient
    def bent(x: Any) -> Any:
        y = tf.tanh(x)
        return y, lambda dy: dy * (2 + y)

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float32, "x")])
    def function(x: Any) -> Any:
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, bent(y * scale)), (0, x))[1]

    root, options = tf.Module(), tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    root.scale = scale
    tf.saved_model.save(root, fresh("unsaved"), signatures=function, options=options)
    return exported("looping", function, [scale], tf.constant(singles(3, 2)))


def tabled_model() -> dict[str, Any]:
    """A TF1 function with a gradient in the library's table."""
    v1, given = tf.compat.v1, singles(3, 2)
    with tf.Graph().as_default(), v1.Session() as session:
        slopes = Defun(*[tf.float32] * 3, func_name="slopes")(lambda x, z, dy: (7 * dy * z, dy - x))
        product = Defun(*[tf.float32] * 2, func_name="product", grad_func=slopes)(
            lambda x, z: x * z
        )
        x = v1.placeholder(tf.float32, [None, 2], "x")
        scale = v1.Variable([0.5, -1.5], name="scale")
        y = product(x * scale, x + scale)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, fresh("tabled"), {"x": x}, {"y": y})
        result, slope = session.run([y, tf.gradients(weighted_sum([y]), scale)[0]], {x: given})
    return model_record("tabled", given, result, {"scale": slope})


def noisy_model() -> Iterator[dict[str, Any]]:
    """What a model's seeded op draws, run after run. Its other op has no seed."""
    root = tf.Module()
    root.scale = tf.Variable(1.0, name="scale")

    @tf.function(input_signature=[])
    def draw() -> Any:
        seeded = tf.raw_ops.RandomUniform(shape=[3], dtype=tf.float32, seed=4, seed2=5)
        free = tf.raw_ops.RandomStandardNormal(shape=[3], dtype=tf.float32)
        return {"seeded": seeded * root.scale, "free": free}

    tf.saved_model.save(root, fresh("noisy"), signatures=draw)
    return ({"seeded": encoded(draw()["seeded"])} for _ in range(3))


def write(name: str, records: Sequence[dict[str, Any]]) -> None:
    lines = (
        json.dumps(record, separators=(",", ":"), allow_nan=False) + "\n" for record in records
    )
    (RECORDED / f"{name}.jsonl").write_text("".join(lines))


def main() -> None:
    write("ops", [op_gradients(case) for case in cases()])
    write("optimizers", list(optimizer_paths()))
    write("custom", [custom_model(), tabled_model(), looping_custom_model()])
    write("noisy", list(noisy_model()))
    write("models", [keras_model(), flow_model(), old_model()])
    tensors: dict[str, Any] = {
        "w": np.array([0.75, 2.5], np.float32),
        "h": np.array([1], np.float16),
        "e": np.zeros((0, 2), np.int8),
    }
    save_file(tensors, RECORDED / "weights.safetensors")


if __name__ == "__main__":
    main()
