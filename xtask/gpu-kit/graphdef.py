"""Layers as a frozen TensorFlow graph, in the ops that Keras would export."""

from __future__ import annotations

import struct
from array import array
from typing import BinaryIO

from arrays import Shape
from models import Layer

FLOAT, INT32 = 1, 3
#: Bytes are an `AttrValue` that is already encoded.
Attr = bool | float | str | list[int] | bytes


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    return varint(tag << 3 | 2) + varint(len(value)) + value


def dims(shape: Shape) -> bytes:
    return b"".join(field(2, field(1, size)) for size in shape)


def attr_value(value: Attr) -> bytes:
    if isinstance(value, bool):
        return field(5, int(value))
    if isinstance(value, float):
        return varint(4 << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, list):
        return field(1, field(3, b"".join(map(varint, value))))
    return field(2, value.encode()) if isinstance(value, str) else value


def dtype(number: int) -> bytes:
    return field(6, number)


def padded(size: int) -> dict[str, Attr]:
    """PyTorch's padding, which is the same on both sides."""
    return {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *[size // 2] * 4, 0, 0]}


class Writer:
    """Writes each node as it is made, so that only one weight is in memory at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.count = file, 0

    def node(self, op: str, *inputs: str, **attrs: Attr) -> str:
        self.count += 1
        name = f"{op}_{self.count}"
        if inputs and "Tparams" not in attrs:
            attrs["T"] = dtype(FLOAT)
        parts = [field(1, name.encode()), field(2, op.encode())]
        parts += [field(3, it.encode()) for it in inputs]
        for key, value in attrs.items():
            parts.append(field(5, field(1, key.encode()) + field(2, attr_value(value))))
        self.file.write(field(1, b"".join(parts)))
        return name

    def constant(self, kind: int, shape: Shape, data: bytes) -> str:
        tensor = field(1, kind) + field(2, dims(shape)) + field(4, data)
        return self.node("Const", dtype=dtype(kind), value=field(8, tensor))

    def integers(self, *numbers: int) -> str:
        return self.constant(INT32, (len(numbers),), array("i", numbers).tobytes())

    def apply(self, op: str, x: str, number: float) -> str:
        return self.node(op, x, self.constant(FLOAT, (), struct.pack("<f", number)))

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, self.integers(*shape))

    def layer(self, layer: Layer, inputs: list[str]) -> str:
        op, shape, node = layer.op, layer.shape, self.node
        if op in ("input", "ids"):
            kind = dtype(FLOAT if op == "input" else INT32)
            return node("Placeholder", dtype=kind, shape=field(7, dims(shape)))
        if op in ("weight", "constant"):
            return self.constant(FLOAT, shape, layer.data())
        x, rank = inputs[0], len(layer.inputs[0].shape)
        if op in ("conv", "depthwise"):
            name = "Conv2D" if op == "conv" else "DepthwiseConv2dNative"
            strides = [1, layer.number, layer.number, 1]
            return node(name, *inputs, strides=strides, **padded(layer.inputs[1].shape[0]))
        if op == "batch_norm":
            floats = dtype(FLOAT)
            return node("FusedBatchNormV3", *inputs, U=floats, epsilon=1e-5, is_training=False)
        if op == "max_pool":
            return node("MaxPool", x, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], **padded(3))
        if op == "mean":
            return node("Mean", x, self.integers(*range(1, rank - 1)))
        if op == "embed":
            axis, ids = self.constant(INT32, (), bytes(4)), dtype(INT32)
            return node("GatherV2", *inputs, axis, Tparams=dtype(FLOAT), Tindices=ids, Taxis=ids)
        if op == "linear":
            product = node("MatMul", self.reshape(x, -1, layer.inputs[1].shape[0]), inputs[1])
            return node("BiasAdd", self.reshape(product, *shape), inputs[2])
        if op == "gelu":
            erf = node("Erf", self.apply("Mul", x, 0.5**0.5))
            return node("Mul", self.apply("Mul", x, 0.5), self.apply("AddV2", erf, 1))
        if op == "layer_norm":
            return self.layer_norm(*inputs)
        if op == "attention":
            return self.attention(inputs, shape, layer.number)
        return node({"add": "AddV2", "mul": "Mul", "relu": "Relu", "relu6": "Relu6"}[op], *inputs)

    def layer_norm(self, x: str, scale: str, shift: str) -> str:
        node, last = self.node, self.integers(-1)
        mean = node("Mean", x, last, keep_dims=True)
        variance = node("Mean", node("SquaredDifference", x, mean), last, keep_dims=True)
        factor = node("Rsqrt", self.apply("AddV2", variance, 1e-5))
        return node("AddV2", node("Mul", node("Mul", node("Sub", x, mean), factor), scale), shift)

    def attention(self, inputs: list[str], shape: Shape, heads: int) -> str:
        node, order = self.node, self.integers(0, 2, 1, 3)
        q, k, v = (node("Transpose", self.reshape(x, *shape[:2], heads, -1), order) for x in inputs)
        scores = self.apply(
            "Mul", node("BatchMatMulV2", q, k, adj_y=True), (shape[2] / heads) ** -0.5
        )
        mixed = node("BatchMatMulV2", node("Softmax", scores), v)
        return self.reshape(node("Transpose", mixed, order), *shape)


def write(layers: list[Layer], file: BinaryIO) -> None:
    writer = Writer(file)
    names: dict[Layer, str] = {}
    for layer in layers:
        names[layer] = writer.layer(layer, [names[it] for it in layer.inputs])
