"""Models put together operator by operator, for what today's converter does not write."""

import io
import struct
import zipfile
from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

DEFAULT = "serving_default"
RANDOM = np.random.default_rng(0)
RELU, TANH = 1, 4


@dataclass
class Case:
    content: bytes
    # Each is a signature and its inputs.
    runs: list
    # For integers in steps, and for floats as a share of 1 or of the result, if that is larger.
    tolerance: float = 1e-5
    # Where LiteRT cannot give them.
    results: list | None = None


def floats(*shape):
    return np.round(RANDOM.uniform(-1, 1, shape), 3).astype(np.float32)


def integers(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype)


def table(kind, **fields):
    result = getattr(schema, f"{kind}T")()
    vars(result).update(fields)
    return result


class Model:
    def __init__(self):
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        buffers = [table("Buffer")]
        self.model = table(
            "Model", version=3, subgraphs=[self.graph], buffers=buffers, operatorCodes=[]
        )
        self.inputs = {}

    def buffer(self, content):
        self.model.buffers.append(table("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, shape, dtype="float32", scale=None, zero=0, name=None, **fields):
        kind = getattr(schema.TensorType, str(dtype).upper())
        name = name or f"t{len(self.graph.tensors)}"
        tensor = table("Tensor", shape=list(shape), type=kind, name=name, **fields)
        if scale is not None:
            scales = np.atleast_1d(np.float32(scale))
            zeros = np.full(len(scales), zero, np.int64)
            tensor.quantization = table("QuantizationParameters", scale=scales, zeroPoint=zeros)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, array, *quantization):
        return self.tensor(
            array.shape, array.dtype, *quantization, buffer=self.buffer(array.tobytes())
        )

    def weights(self, *shape):
        return self.constant(floats(*shape))

    def int4(self, shape, **fields):
        packed = integers(np.uint8, int(np.prod(shape)) // 2)
        return self.tensor(shape, "int4", buffer=self.buffer(packed.tobytes()), **fields)

    def state(self, *arguments):
        return self.tensor(*arguments, isVariable=True)

    def input(self, name, array, *quantization):
        self.inputs[name] = array
        self.graph.inputs.append(self.tensor(array.shape, array.dtype, *quantization, name=name))
        return self.graph.inputs[-1]

    def output(self, name, *arguments):
        self.graph.outputs.append(self.tensor(*arguments, name=name))
        return self.graph.outputs[-1]

    def op(self, name, inputs, outputs, options=None, version=1, **fields):
        """`options` is the name of a builtin's table, or the content of a custom op's."""
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code = table(
            "OperatorCode",
            builtinCode=number,
            deprecatedBuiltinCode=min(number, 127),
            version=version,
        )
        operator = table(
            "Operator", opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=outputs
        )
        if number == schema.BuiltinOperator.CUSTOM:
            content = flexbuffers.Dumps(options) if isinstance(options, dict) else options
            code.customCode, operator.customOptions = name, list(content or b"")
        elif hasattr(schema.BuiltinOptions2, f"{options}Options"):
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, f"{options}Options")
            operator.builtinOptions2 = table(f"{options}Options", **fields)
        elif options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = table(f"{options}Options", **fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def case(self, runs=1, **fields):
        return Case(self.content(), [(DEFAULT, dict(self.inputs)) for _ in range(runs)], **fields)


def lstm_weights(m, has_input_gate, has_extras):
    """For 3 inputs and 4 cells. The extras are peepholes and a projection to 2 outputs."""

    def gates(*shape, count=4):
        return [m.weights(*shape) if gate or has_input_gate else -1 for gate in range(count)]

    peepholes = gates(4, count=3) if has_extras else [-1] * 3
    projection = [m.weights(2, 4), m.weights(2)] if has_extras else [-1] * 2
    return gates(4, 3) + gates(4, 2 if has_extras else 4) + peepholes + gates(4) + projection


def recurrent():
    m = Model()
    xs, x = m.input("xs", floats(2, 5, 3)), m.input("x", floats(2, 3))
    tanh = {"fusedActivationFunction": TANH}

    def states(*sizes, batch=2):
        return [m.state([batch, size]) for size in sizes]

    def rnn(batch=2):
        return [m.weights(4, 3), m.weights(4, 4), m.weights(4), *states(4, batch=batch)]

    name, options = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    inputs = [xs, *lstm_weights(m, True, False), *states(4, 4), -1, -1, -1, -1]
    m.op(name, inputs, [m.output("plain", [2, 5, 4])], options, **tanh)
    norms = [-1, m.weights(4), m.weights(4), m.weights(4)]
    inputs = [xs, *lstm_weights(m, False, True), *states(2, 4, batch=5), *norms]
    limits = {"cellClip": 0.5, "projClip": 0.6, "timeMajor": True}
    m.op(name, inputs, [m.output("elaborate", [2, 5, 2])], options, **tanh, **limits)
    inputs = [x, *lstm_weights(m, True, True), *states(2, 4)]
    m.op("LSTM", inputs, [m.output("step", [2, 2])], "LSTM", **tanh)
    h, c = m.input("h", floats(2, 4)), m.input("c", floats(2, 4))
    inputs = [x, h, m.weights(16, 7), m.weights(16), c]
    outputs = [m.output("basic", [2, 4]), m.tensor([2, 4]), m.tensor([2, 7]), m.tensor([2, 16])]
    m.op("LSTM", inputs, outputs, "LSTM", kernelType=1, **tanh)
    both = lstm_weights(m, True, False) + lstm_weights(m, True, False)
    # LiteRT misplaces the states if it merges outputs that are not time-major.
    name, options = "BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTM"
    inputs = [xs, *both, *states(4, 4, 4, 4, batch=5), *[-1] * 9]
    m.op(name, inputs, [m.output("merged", [2, 5, 8])], options, mergeOutputs=True, **tanh)
    outputs = [m.output(way, [2, 5, 4]) for way in ("forward", "backward")]
    m.op(
        name, [xs, *both, *states(4, 4, 4, 4), *[-1] * 9], outputs, options, timeMajor=False, **tanh
    )
    m.op("RNN", [x, *rnn()], [m.output("rnn", [2, 4])], "RNN", fusedActivationFunction=RELU)
    m.op(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        [xs, *rnn()],
        [m.output("rnns", [2, 5, 4])],
        "SequenceRNN",
        **tanh,
    )
    inputs, outputs = [xs, *rnn(5), *rnn(5), -1, -1, -1], [m.output(way, [2, 5, 4]) for way in "fb"]
    m.op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        inputs,
        outputs,
        "BidirectionalSequenceRNN",
        timeMajor=True,
        **tanh,
    )
    inputs = [x, m.weights(6, 3), m.weights(6, 4), m.weights(3), *states(24)]
    m.op("SVDF", inputs, [m.output("svdf", [2, 3])], "SVDF", rank=2)
    return m.case(runs=3)


def integer_lstm():
    m = Model()
    xs = m.input("xs", integers(np.int8, 1, 5, 3), 1 / 128, 3)
    weights = [m.constant(integers(np.int8, 4, size), 1 / 128) for size in [3] * 4 + [4] * 4]
    biases = [m.constant(np.int32(floats(4) * 2**13), 2**-14) for _ in range(4)]
    states = [m.state([1, 4], "int8", 1 / 128, -2), m.state([1, 4], "int16", 2**-12)]
    inputs = [xs, *weights, -1, -1, -1, *biases, -1, -1, *states, -1, -1, -1, -1]
    name, outputs = "UNIDIRECTIONAL_SEQUENCE_LSTM", [m.output("ys", [1, 5, 4], "int8", 1 / 128, -2)]
    lstm = m.op(name, inputs, outputs, "UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    lstm.intermediates = [m.tensor([0]) for _ in range(4)] + [m.tensor([0], "int8", 1 / 128, -2)]
    return m.case(runs=2, tolerance=1)


def uint8():
    """As the first converter wrote them: one scale and one zero point for all of a layer's weights."""
    m = Model()
    image = m.input("image", integers(np.uint8, 1, 4, 4, 3), 1 / 128, 128)
    window = {"strideW": 1, "strideH": 1}
    x, y = m.tensor([1, 4, 4, 4], "uint8", 0.02, 7), m.tensor([1, 4, 4, 4], "uint8", 0.05, 100)
    bias = m.constant(np.int32(floats(4) * 9000), 0.01 / 128)
    weights = m.constant(integers(np.uint8, 4, 3, 3, 3), 0.01, 120)
    m.op("CONV_2D", [image, weights, bias], [x], "Conv2D", fusedActivationFunction=3, **window)
    weights, bias = (
        m.constant(integers(np.uint8, 1, 3, 3, 4), 0.005, 140),
        m.constant(np.int32([1, 2, 3, 4]), 1e-4),
    )
    m.op(
        "DEPTHWISE_CONV_2D", [x, weights, bias], [y], "DepthwiseConv2D", depthMultiplier=1, **window
    )
    joined = m.tensor([1, 4, 4, 8], "uint8", 0.05, 100)
    m.op("CONCATENATION", [x, y], [joined], "Concatenation", axis=3)
    pooled = m.output("pooled", [1, 3, 3, 8], "uint8", 0.05, 100)
    m.op(
        "AVERAGE_POOL_2D",
        [joined],
        [pooled],
        "Pool2D",
        padding=1,
        filterWidth=2,
        filterHeight=2,
        **window,
    )
    flat = m.tensor([9, 8], "uint8", 0.05, 100)
    m.op("RESHAPE", [pooled], [flat], "Reshape", newShape=[9, -1])
    m.op("SOFTMAX", [flat], [m.output("scores", [9, 8], "uint8", 1 / 256)], "Softmax", beta=0.5)
    return m.case(tolerance=1)


def narrow_weights():
    m = Model()
    x, scales = m.input("x", floats(2, 64)), floats(4) / 50 + 0.03
    m.op(
        "FULLY_CONNECTED",
        [x, m.int4([4, 64], scale=scales), m.weights(4)],
        [m.output("channels", [2, 4])],
        "FullyConnected",
    )
    blocks = m.int4([4, 64])
    block_scales = m.constant(np.float16(RANDOM.integers(1, 8, [4, 2]) / 128))
    details = table("BlockwiseQuantization", scales=block_scales, zeroPoints=-1, blockSize=32)
    m.graph.tensors[blocks].quantization = table(
        "QuantizationParameters", detailsType=2, details=details
    )
    m.op("FULLY_CONNECTED", [x, blocks, -1], [m.output("blocks", [2, 4])], "FullyConnected")
    ids = m.input("ids", np.int32([3, 0]))
    m.op("EMBEDDING_LOOKUP", [ids, m.int4([4, 6], scale=scales)], [m.output("rows", [2, 6])])
    steps, sums = m.tensor([2, 64], "int8", 0.01, 5), m.tensor([2, 4], "int8", 0.02, -9)
    m.op("QUANTIZE", [x], [steps])
    m.op("FULLY_CONNECTED", [steps, m.int4([4, 64], scale=scales), -1], [sums], "FullyConnected")
    m.op("DEQUANTIZE", [sums], [m.output("static", [2, 4])])
    return m.case()


def external_buffers():
    """As in a file of more than 2 GB, the weights follow the FlatBuffer."""
    m, weights = Model(), floats(3)
    m.model.buffers.append(table("Buffer", offset=1024, size=weights.nbytes))
    m.op("MUL", [m.input("x", floats(3)), m.tensor([3], buffer=1)], [m.output("y", [3])], "Mul")
    case = m.case()
    case.content = case.content.ljust(1024, b"\0") + weights.tobytes()
    return case


def detection():
    """Scores are quantized, so some are equal, and some equal the threshold."""
    m = Model()
    offsets = m.input("offsets", integers(np.uint8, 1, 12, 4), 1 / 64, 128)
    scores = m.input("scores", integers(np.uint8, 1, 12, 4) // 32 * 32, 1 / 256)
    anchors = m.constant(integers(np.uint8, 12, 4) // 2 + 64, 1 / 256)
    options = {"num_classes": 3, "max_classes_per_detection": 1, "nms_iou_threshold": 0.3}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    options |= {"nms_score_threshold": 0.5, "detections_per_class": 2}
    for name, most in [("fast", 3), ("regular", 8)]:
        shapes = {"boxes": [1, most, 4], "classes": [1, most], "scores": [1, most], "count": [1]}
        outputs = [m.output(f"{name}_{part}", shape) for part, shape in shapes.items()]
        own = {"max_detections": most, "use_regular_nms": name == "regular"}
        m.op("TFLite_Detection_PostProcess", [offsets, scores, anchors], outputs, options | own)
    return m.case()


def mediapipe_layers():
    m = Model()
    x = m.input("x", floats(1, 4, 6, 2))
    pool = struct.pack("10i", 2, 2, 2, 2, 2, *[0] * 5)
    maxima, positions = m.tensor([1, 2, 3, 2]), m.tensor([1, 2, 3, 2])
    m.op("MaxPoolingWithArgmax2D", [x], [maxima, positions], pool)
    m.op("MaxUnpooling2D", [maxima, positions], [m.output("unpooled", [1, 4, 6, 2])], pool)
    inputs, outputs = [x, m.weights(1, 2, 2, 2), m.weights(1)], [m.output("larger", [1, 8, 12, 1])]
    m.op("Convolution2DTransposeBias", inputs, outputs, struct.pack("3i", 1, 2, 2))
    return m.case()


def mediapipe_crop():
    """LiteRT lacks these ops. Bilinear sampling of a ramp is exact, so geometry gives the results.

    The landmarks are the corners of a rectangle of 4 by 2 that is turned by 30 degrees.
    """
    m, turn = Model(), np.exp(1j * np.pi / 6)

    def placed(x, y):
        points = (4 + 4j) + (x + 1j * y) * turn
        return np.float32(np.stack([points.real, points.imag], -1))

    depths = np.float32([[1], [2], [3], [4]])
    corners = np.hstack([placed(np.array([-2, 2, 2, -2]), np.array([-1, -1, 1, 1])), depths])
    ramp = np.float32(np.stack(np.meshgrid(np.arange(8), np.arange(8)), -1))[None]
    image, matrix = m.input("image", ramp), m.tensor([1, 4, 4])
    size = {"output_width": 4, "output_height": 3}
    options = {"subset_idxs": [0, 1, 2, 3], "left_rotation_idx": 0, "right_rotation_idx": 1}
    options |= {"target_rotation_radians": 0.0, "scale_x": 1.0, "scale_y": 1.5} | size
    m.op("Landmarks2TransformMatrix", [m.input("corners", corners[None])], [matrix], options, 2)
    m.op("TransformTensorBilinear", [image, matrix], [m.output("crop", [1, 3, 4, 2])], size, 2)
    points = m.input("points", np.float32([[[0, 0, 7], [4, 3, 8]]]))
    m.op("TransformLandmarks", [points, matrix], [m.output("moved", [1, 2, 3])], None, 2)
    warp = m.input("warp", np.float32([[[[1.25, 6.5], [7.5, 2], [-3, 2]]]]))
    m.op("Resampler", [image, warp], [m.output("sampled", [1, 1, 3, 2])])
    results = {
        "crop": placed(*np.meshgrid(np.arange(4) - 1.5, np.arange(3) - 1.0))[None]
        - np.float32(0.5),
        "moved": np.hstack([placed(np.array([-2, 2]), np.array([-1.5, 1.5])), depths[:2] + 6])[
            None
        ],
        "sampled": np.float32([[[[1.25, 6.5], [3.5, 1], [0, 0]]]]),
    }
    return m.case(results=[results])


def lacking():
    m = Model()
    x, y = m.input("x", floats(2)), m.tensor([2])
    m.op("edgetpu-custom-op", [x], [y])
    m.op("LSH_PROJECTION", [y], [m.output("z", [2])])
    return m.case(runs=0)


def own_op():
    """`Repeat(x + 1) * 2`, for a program that brings its own `Repeat`."""
    m = Model()
    x, y, z = m.input("x", floats(2)), m.tensor([2]), m.tensor([6])
    m.op("ADD", [x, m.constant(np.float32([1]))], [y], "Add")
    m.op("Repeat", [y], [z], b"\3")
    m.op("MUL", [z, m.constant(np.float32([2]))], [m.output("y", [6])], "Mul")
    return m.case(runs=0)


def metadata_tables(builder):
    """By the field numbers of TensorFlow Lite's metadata schema."""

    def fields(offsets, kinds=()):
        builder.StartObject(8)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, kind in kinds:
            builder.PrependUint8Slot(field, kind, 0)
        return builder.EndObject()

    def single(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    mean, deviation = (builder.CreateNumpyVector(np.float32(it)) for it in ([0, 255, 51], [255]))
    image = fields({4: single(fields({1: fields({0: mean, 1: deviation})}, [(0, 1)]))})
    scores = fields({6: single(fields({0: builder.CreateString("labels.txt")}, [(2, 2)]))})
    return fields({3: single(fields({2: single(image), 3: single(scores)}))})


def colours():
    """The mean of each channel, in int8, with metadata: a normalization and three labels."""
    m, builder, archive = Model(), flatbuffers.Builder(), io.BytesIO()
    image = m.input("image", integers(np.int8, 1, 2, 2, 3), 0.01, 10)
    scores = m.output("scores", [1, 3], "int8", 0.01, -20)
    m.op("MEAN", [image, m.constant(np.int32([1, 2]))], [scores], "Reducer")
    builder.Finish(metadata_tables(builder), b"M001")
    m.model.metadata = [
        table("Metadata", name="TFLITE_METADATA", buffer=m.buffer(builder.Output()))
    ]
    case = m.case(tolerance=1)
    archive.write(case.content)
    with zipfile.ZipFile(archive, "a") as files:
        files.writestr(zipfile.ZipInfo("labels.txt"), "red\ngreen\nblue\n")
    case.content = archive.getvalue()
    return case


def stablehlo():
    m = Model()

    def body(name=None):
        main, m.graph = m.graph, table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        m.graph.inputs = [m.tensor([]), m.tensor([])]
        m.graph.outputs = [m.tensor([]) if name else 1]
        if name:
            m.op(name, m.graph.inputs, m.graph.outputs)
        m.model.subgraphs.append(m.graph)
        m.graph = main
        return len(m.model.subgraphs) - 1

    def hlo(name, inputs, shape, output=None, **fields):
        outputs = [m.output(output or name, shape)]
        options = "Stablehlo" + name.title().replace("_", "")
        m.op(f"STABLEHLO_{name}", inputs, outputs, options, **fields)

    x, fill = m.input("x", floats(5, 6)), m.constant(np.float32([0.25]))
    at = m.input("at", np.int32([[3, 1], [0, 4], [1, 2]]))
    axes = {"offsetDims": [1], "collapsedSliceDims": [0], "startIndexMap": [0, 1]}
    hlo("GATHER", [x, at], [3, 2], indexVectorDim=1, sliceSizes=[1, 2], **axes)
    axes = {"updateWindowDims": [1], "insertedWindowDims": [0], "scatterDimsToOperandDims": [0, 1]}
    for name, op in [("set", None), ("add", "STABLEHLO_ADD"), ("max", "STABLEHLO_MAXIMUM")]:
        inputs, fields = [x, at, m.weights(3, 2)], {"updateComputationSubgraphIndex": body(op)}
        hlo("SCATTER", inputs, [5, 6], name, indexVectorDim=1, **axes, **fields)
    edges = {"edgePaddingLow": [1, -1], "edgePaddingHigh": [0, 2]}
    hlo("PAD", [x, fill], [10, 7], interiorPadding=[1, 0], **edges)
    window = {"windowDimensions": [2, 3], "windowStrides": [2, 1], "padding": [1, 0, 0, 1]}
    window |= {"baseDilations": [1, 1], "windowDilations": [1, 2]}
    for name, op in [("sums", "STABLEHLO_ADD"), ("least", "STABLEHLO_MINIMUM")]:
        hlo("REDUCE_WINDOW", [x, fill], [3, 3], name, bodySubgraphIndex=body(op), **window)
    m.op("DILATE", [x, m.constant(np.int32([2, 1])), fill], [m.output("dilated", [9, 6])])
    window = [m.constant(np.int64(it)) for it in ([2, 2], [1, 2], [2, 1])]
    outputs = [m.output("greatest", [3, 3])]
    m.op("REDUCE_WINDOW", [x, fill, *window], outputs, "ReduceWindow", reduceFunction=4)
    return m.case()


def damaged(change):
    m = Model()
    x, weights = m.input("x", floats(1, 4)), m.constant(integers(np.int8, 3, 4), [1, 2, 3])
    change(
        m, m.graph.tensors[weights], m.op("FULLY_CONNECTED", [x, weights], [m.output("y", [1, 3])])
    )
    return m.case(runs=0)


def bad_shape():
    return damaged(lambda m, weights, operator: setattr(weights, "shape", [3, 5]))


def bad_scales():
    return damaged(lambda m, weights, operator: setattr(weights, "shape", [4, 3]))


def bad_index():
    return damaged(lambda m, weights, operator: setattr(operator, "inputs", [0, 9]))


def bad_order():
    return damaged(lambda m, weights, operator: setattr(operator, "inputs", [2, 1]))


CASES = [recurrent, integer_lstm, uint8, narrow_weights, external_buffers, detection]
CASES += [mediapipe_layers, mediapipe_crop, stablehlo, lacking, own_op, colours]
CASES += [bad_shape, bad_scales, bad_index, bad_order]
