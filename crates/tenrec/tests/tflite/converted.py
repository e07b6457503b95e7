"""Models from TensorFlow's converter."""

import tempfile

import numpy as np
import tensorflow as tf
from assembled import DEFAULT, Case, floats
from tensorflow.compiler.tf2xla.python import xla

OPS = tf.lite.OpsSet


def specs(inputs):
    return {name: tf.TensorSpec(np.shape(x), tf.as_dtype(x.dtype)) for name, x in inputs.items()}


def convert(functions, module=None, **settings):
    """`functions` has, for each signature, a function and the specs of its arguments."""
    module = module or tf.Module()
    signatures = {
        key: tf.function(function).get_concrete_function(**arguments)
        for key, (function, arguments) in functions.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        for name, value in settings.items():
            is_target = name.startswith("supported_")
            setattr(converter.target_spec if is_target else converter, name, value)
        return converter.convert()


def simple(function, inputs, tolerance=1e-5, **settings):
    content = convert({DEFAULT: (function, specs(inputs))}, **settings)
    return Case(content, [(DEFAULT, inputs)], tolerance)


def arithmetic():
    def function(x, y, n):
        one = "abs ceil cos exp floor negative round sigmoid sign sin square tanh zeros_like"
        two = "add subtract multiply divide maximum minimum atan2 squared_difference floormod"
        two += " floordiv less less_equal greater greater_equal equal not_equal"
        results = {
            name: (getattr(tf.math, name, None) or getattr(tf, name))(x) for name in one.split()
        }
        results |= {name: getattr(tf.math, name)(x, y) for name in two.split()}
        for name in ["relu", "relu6", "elu", "leaky_relu", "gelu", "softmax", "log_softmax"]:
            results[name] = getattr(tf.nn, name)(x * 4)
        for name in ["sum", "mean", "prod", "max", "min"]:
            results[name] = getattr(tf, f"reduce_{name}")(x, 1)
        for name in ["sum", "prod", "max", "min"]:
            results[f"unsorted_{name}"] = getattr(tf.math, f"unsorted_segment_{name}")(x, [1, 0], 2)
        spectrum = tf.signal.rfft2d(x)
        return results | {
            "roots": tf.sqrt(y) + tf.math.rsqrt(y) + tf.math.log(y) + y**x,
            "gelu_tanh": tf.nn.gelu(x, approximate=True),
            "hard_swish": x * tf.nn.relu6(x + 3) * (1 / 6),
            "clamps": tf.maximum(tf.minimum(x * 2, 1), -1) + tf.minimum(tf.maximum(y, 0), 1),
            "l2": tf.math.l2_normalize(x, -1),
            "logic": tf.reduce_any((x > 0) & ~(y > 1), 0) | tf.reduce_all(x < y, 0),
            "integers": tf.bitwise.right_shift(n ^ 5, 1) + n // 3 + n % 3 + tf.truncatediv(n, 2),
            "bits": tf.bitcast(n, tf.uint32),
            "arg": tf.argmax(x, 1, tf.int32) + tf.cast(tf.argmin(x, 1), tf.int32),
            "cumsum": tf.cumsum(x, 1, exclusive=True, reverse=True),
            "segments": tf.math.segment_sum(x, [0, 0]),
            "spectrum": tf.abs(spectrum) + tf.math.real(spectrum) - tf.math.imag(spectrum),
            "buckets": tf.raw_ops.Bucketize(input=x, boundaries=[-0.5, 0.5]),
            "product": tf.matmul(x[None], y[None], transpose_a=True),
            "add_n": tf.add_n([x, y, x * y]),
        }

    inputs = {"x": floats(2, 4), "y": floats(2, 4) + 1.1, "n": np.int32([-7, 0, 9])}
    return simple(function, inputs)


def layout():
    def function(x, n):
        image, rows = tf.reshape(x, [1, 2, 2, 4]), tf.reshape(x, [4, 4])
        boxes = tf.concat([rows[:, :2], rows[:, :2] + 1], 1)
        chosen = tf.raw_ops.NonMaxSuppressionV5(
            boxes=boxes,
            scores=x[:4],
            max_output_size=3,
            iou_threshold=0.1,
            score_threshold=-2.0,
            soft_nms_sigma=0.0,
            pad_to_max_output_size=True,
        )
        return {
            "blocks": tf.nn.space_to_depth(tf.nn.depth_to_space(image, 2) + 1, 2),
            "batches": tf.batch_to_space(
                tf.space_to_batch(image, [2, 2], [[0, 0]] * 2) * x[0], [2, 2], [[0, 0]] * 2
            ),
            "pads": tf.pad(
                tf.pad(rows[:2], [[1, 0], [0, 1]], "SYMMETRIC"), [[0, 1], [0, 0]], constant_values=2
            ),
            "slices": tf.concat(
                [rows[::-2, 1], tf.slice(x, n[:1], [2]), *tf.split(x, [1, 15])[:1]], 0
            ),
            "stacks": tf.stack(tf.unstack(rows, axis=1)[1:3] + tf.split(x, 4)[:1], 1),
            "gathers": tf.gather(rows, n, axis=1)[:, 0] + tf.gather_nd(rows, n[:2]),
            "batch_gather": tf.gather(rows[:3], n[:, None], batch_dims=1),
            "scatter": tf.scatter_nd(n[:, None], x[:3], [5]),
            "sparse": tf.raw_ops.SparseToDense(
                sparse_indices=n[1:], output_shape=[5], sparse_values=x[:2], default_value=7.0
            ),
            "reversed": tf.reverse(tf.reverse_sequence(rows[:3], n, 1, 0), [0]),
            "diagonals": tf.linalg.set_diag(tf.linalg.diag(x[:4]) + rows, x[4:8]),
            "ranges": tf.range(n[0] + 1),
            "filled": tf.fill(n[:2], x[0]) + tf.broadcast_to(x[:1], n[:2]),
            "tiled": tf.tile(tf.transpose(rows[:1]), [1, 2]),
            "one_hot": tf.one_hot(n, 4, axis=0),
            "top": tf.math.top_k(x, 3).indices,
            "unique": tf.unique(n).idx,
            "where": tf.where(x > 0.5),
            "select": tf.where(rows > 0, rows, x[:4]),
            "suppressed": chosen.selected_indices,
            "bilinear": tf.image.resize(image[..., :1], [3, 5]),
            "nearest": tf.image.resize(image[..., :1], [3, 5], "nearest"),
            "lrn": tf.nn.lrn(image, 1, 2.0, 0.5, 0.75),
            "updated": xla.dynamic_update_slice(x, x[:2], n[:1]),
        }

    return simple(function, {"x": floats(16), "n": np.int32([2, 1, 3])})


def network(tolerance, **settings):
    """Windows, strides and dilations differ by axis, so that a swap shows."""
    first, depthwise, up = floats(3, 2, 3, 16), floats(2, 3, 16, 2) / 2, floats(3, 2, 32, 32) / 8
    dense, table, bias = floats(32, 40) / 4, floats(40, 32), floats(16)

    def function(image, ids):
        x = tf.nn.relu6(tf.nn.conv2d(image, first, [1, 2], "SAME") + bias)
        x = tf.nn.depthwise_conv2d(x, depthwise, [1] * 4, "SAME", dilations=[2, 1])
        x = tf.nn.max_pool2d(x, [2, 1], [2, 1], "VALID")
        x = tf.nn.avg_pool2d(tf.concat([x, tf.tanh(x)], 2), [1, 2], [1, 2], "SAME")
        x = tf.nn.relu(x + tf.pad(x[:, 1:], [[0, 0], [0, 1], [0, 0], [0, 0]]))
        x = tf.nn.conv2d_transpose(x, up, [1, 6, 3, 32], [2, 1], "SAME")
        logits = tf.reduce_mean(x, [1, 2]) @ dense
        best = tf.gather(table, ids)
        return {"logits": logits, "scores": tf.nn.softmax(logits + tf.pad(best, [[0, 0], [0, 8]]))}

    inputs = {"image": floats(1, 6, 6, 3), "ids": np.int32([7])}
    if "supported_ops" in settings:
        samples = [inputs] + [inputs | {"image": floats(1, 6, 6, 3)} for _ in range(4)]
        settings["representative_dataset"] = lambda: samples
    case = simple(function, inputs, tolerance, **settings)
    if dtype := settings.get("inference_input_type"):
        inputs["image"] = (inputs["image"] * 127 + 128).astype(dtype.name)
    return case


SMALLER = {"optimizations": [tf.lite.Optimize.DEFAULT]}


def float32():
    return network(1e-5)


def float16():
    return network(1e-5, **SMALLER, supported_types=[tf.float16])


def dynamic_range():
    return network(2e-3, **SMALLER)


def int8():
    ends = {"inference_input_type": tf.uint8, "inference_output_type": tf.int8}
    return network(1, **SMALLER, **ends, supported_ops=[OPS.TFLITE_BUILTINS_INT8])


def inverted_residuals():
    """MobileNet's blocks in int8, at sizes that fill no whole number of tiles."""
    stem, narrow, wide = floats(3, 3, 3, 12) / 3, floats(1, 1, 44, 12) / 5, floats(1, 1, 12, 44) / 2
    small, large, bias = floats(3, 3, 44, 1) / 2, floats(5, 5, 44, 1) / 3, floats(44)

    def block(x, window, stride):
        x = tf.nn.relu6(tf.nn.conv2d(x, wide, 1, "SAME") + bias)
        x = tf.nn.relu6(tf.nn.depthwise_conv2d(x, window, [1, stride, stride, 1], "SAME") - bias)
        return tf.nn.conv2d(x, narrow, 1, "SAME")

    def function(image):
        x = tf.nn.conv2d(image, stem, 1, "SAME")
        return {"features": block(x + block(x, small, 1), large, 2)}

    inputs = {"image": floats(1, 7, 11, 3)}
    return simple(
        function,
        inputs,
        1,
        **SMALLER,
        representative_dataset=lambda: [inputs],
        inference_output_type=tf.int8,
        supported_ops=[OPS.TFLITE_BUILTINS_INT8],
    )


def int16():
    ops = [OPS.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]
    return network(2e-3, **SMALLER, supported_ops=ops)


def volumes():
    weights = floats(2, 1, 3, 2, 2)

    def function(x):
        y = tf.nn.relu(tf.nn.conv3d(x, weights, [1, 1, 2, 3, 1], "SAME") + [0.5, -0.5])
        return {"y": y, "back": tf.nn.conv3d_transpose(y, weights, x.shape, [1, 2, 3], "SAME")}

    return simple(function, {"x": floats(1, 2, 3, 4, 2)})


def sparse():
    blocks = np.repeat(floats(16, 4) > 0.6, 4, 1) * floats(16, 16)
    scattered = (floats(1, 1, 16, 16) > 0.8) * floats(1, 1, 16, 16)

    def function(x):
        return {"y": tf.nn.conv2d((x @ blocks.T)[None, None], scattered, 1, "SAME")}

    return simple(
        function, {"x": floats(2, 16)}, optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    )


def stateful():
    """Two signatures share a variable, which a loop and a branch change. Any length will do."""
    module, rows = tf.Module(), tf.TensorSpec([None, 2])
    module.total = tf.Variable([1.0, 2.0])

    def add(x):
        before = module.total.read_value()
        for index in tf.range(tf.shape(x)[0]):
            if x[index, 0] > 0:
                module.total.assign_add(x[index])
        return {"before": before, "twice": x * 2}

    def scale(by):
        module.total.assign(module.total * by)
        return {"total": module.total.read_value()}

    content = convert(
        {"add": (add, {"x": rows}), "scale": (scale, {"by": tf.TensorSpec([])})}, module
    )
    adding = [("add", {"x": floats(length, 2)}) for length in (5, 2)]
    return Case(content, [adding[0], ("scale", {"by": np.array(3, "f")}), adding[1], adding[0]])


def table():
    module = tf.Module()
    pairs = tf.lookup.KeyValueTensorInitializer(["one", "é"], np.int64([1, 2]))
    module.table = tf.lookup.StaticHashTable(pairs, 0)

    def function(words):
        ids = module.table.lookup(words)
        return {"ids": ids + module.table.size(), "names": tf.gather(["none", "un", "deux"], ids)}

    content = convert({DEFAULT: (function, {"words": tf.TensorSpec([3], tf.string)})}, module)
    return Case(content, [(DEFAULT, {"words": np.array([b"one", b"two", "é".encode()])})])


def as_tensorflow(function, **settings):
    case = simple(function, {"x": floats(3, 3)}, **settings)
    results = function(tf.constant(case.runs[0][1]["x"]))
    case.results = [{name: result.numpy() for name, result in results.items()}]
    return case


def flex():
    def function(x):
        text = tf.strings.as_string(tf.linalg.det(x), precision=2)
        return {"text": text, "rolled": tf.math.erf(tf.roll(x, 1, 0)) + 1}

    return as_tensorflow(function, supported_ops=[OPS.TFLITE_BUILTINS, OPS.SELECT_TF_OPS])


def namesakes():
    def function(x):
        audio = tf.reshape(x, [9, 1])
        power = tf.raw_ops.AudioSpectrogram(
            input=audio, window_size=4, stride=2, magnitude_squared=True
        )
        return {"power": power, "angles": tf.atan(x)}

    return as_tensorflow(function, allow_custom_ops=True)


CASES = [arithmetic, layout, float32, float16, dynamic_range, int8, int16, volumes, sparse]
CASES += [stateful, table, flex, namesakes, inverted_residuals]
