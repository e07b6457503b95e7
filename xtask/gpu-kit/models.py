"""What is timed, as lists of layers that `graphdef` and `pytorch` both translate.

Images are NHWC and filters HWIO. A weight's seed is its place in the list.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from arrays import Shape, indices, noise, uniform


@dataclass(frozen=True, eq=False)
class Layer:
    op: str
    shape: Shape
    inputs: tuple[Layer, ...] = ()
    #: The stride of a convolution, or the heads of attention.
    number: int = 0
    #: The content of a weight or of the input.
    data: Callable[[], bytes] = bytes


class Net:
    """Its first layer is its input, and its last its output."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []

    def add(self, op: str, *inputs: Layer, shape: Shape = (), number: int = 0) -> Layer:
        self.layers.append(Layer(op, shape or inputs[0].shape, inputs, number))
        return self.layers[-1]

    def made(self, op: str, shape: Shape, make: Callable[..., bytes], *how: float) -> Layer:
        data = partial(make, len(self.layers), math.prod(shape), *how)
        self.layers.append(Layer(op, shape, data=data))
        return self.layers[-1]

    def weight(self, *shape: int, deviation: float = 0.1) -> Layer:
        return self.made("weight", shape, noise, deviation)

    def near(self, middle: float, count: int) -> Layer:
        return self.made("weight", (count,), uniform, 0.8 * middle, 1.2 * middle)

    def start_on_device(self, *shape: int) -> Layer:
        """An array that depends on the input, so that it is neither folded nor uploaded."""
        factor = self.made("input", (1,), uniform, 0.5, 1.5)
        return self.add("mul", self.made("constant", shape, noise, 1), factor)

    def conv(self, x: Layer, out: int, size: int, stride: int = 1, scale: float = 1) -> Layer:
        """With batch norm. Without `out` it is depthwise."""
        batch, side, _, channels = x.shape
        terms = size * size * (channels if out else 1)
        kernel = self.weight(size, size, channels, out or 1, deviation=math.sqrt(2 / terms))
        side, op, out = (side - 1) // stride + 1, "conv" if out else "depthwise", out or channels
        x = self.add(op, x, kernel, shape=(batch, side, side, out), number=stride)
        moments = self.weight(out), self.near(1, out)
        return self.add("batch_norm", x, self.near(scale, out), self.weight(out), *moments)

    def linear(self, x: Layer, out: int) -> Layer:
        kernel = self.weight(x.shape[-1], out, deviation=x.shape[-1] ** -0.5)
        return self.add("linear", x, kernel, self.weight(out), shape=(*x.shape[:-1], out))

    def layer_norm(self, x: Layer) -> Layer:
        return self.add("layer_norm", x, self.near(1, x.shape[-1]), self.weight(x.shape[-1]))

    def mean(self, x: Layer) -> Layer:
        """Over all axes but the first and the last."""
        return self.add("mean", x, shape=(x.shape[0], x.shape[-1]))


def mobilenet_v2(net: Net, batch: int, side: int) -> None:
    x = net.add("relu6", net.conv(net.made("input", (batch, side, side, 3), noise, 1), 32, 3, 2))
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for out, blocks, stride in stages:
        for block in range(blocks):
            y = x if out == 16 else net.add("relu6", net.conv(x, 6 * x.shape[-1], 1))
            y = net.add("relu6", net.conv(y, 0, 3, 1 if block else stride))
            y = net.conv(y, out, 1, scale=0.6)
            x = net.add("add", y, x) if block else y
    net.linear(net.mean(net.add("relu6", net.conv(x, 1280, 1))), 1000)


def resnet50(net: Net, batch: int, side: int) -> None:
    x = net.add("relu", net.conv(net.made("input", (batch, side, side, 3), noise, 1), 64, 7, 2))
    x = net.add("max_pool", x, shape=(batch, side // 4, side // 4, 64))
    for width, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            shortcut = x if block else net.conv(x, 4 * width, 1, stride)
            y = net.add("relu", net.conv(x, width, 1))
            y = net.add("relu", net.conv(y, width, 3, 1 if block else stride))
            x = net.add("relu", net.add("add", net.conv(y, 4 * width, 1, scale=0.3), shortcut))
    net.linear(net.mean(x), 1000)


def bert(net: Net, batch: int, tokens: int, width: int, depth: int, words: int) -> None:
    ids, shape = net.made("ids", (batch, tokens), indices, words), (batch, tokens, width)
    x = net.add("embed", net.weight(words, width), ids, shape=shape)
    x = net.layer_norm(net.add("add", x, net.weight(tokens, width)))
    for _ in range(depth):
        y = net.add("attention", *(net.linear(x, width) for _ in "qkv"), number=width // 64)
        x = net.layer_norm(net.add("add", net.linear(y, width), x))
        y = net.linear(net.add("gelu", net.linear(x, 4 * width)), width)
        x = net.layer_norm(net.add("add", y, x))
    net.mean(x)


#: A single op is timed so many times in a row, on data that is already on the device.
REPEATS = 4


def matmuls(net: Net, side: int) -> None:
    x = net.start_on_device(1, side, side)
    for _ in range(REPEATS):
        x = net.linear(x, side)
    net.mean(x)


def convolutions(net: Net, shape: Shape, is_depthwise: bool) -> None:
    x = net.start_on_device(*shape)
    for _ in range(REPEATS):
        x = net.add("relu", net.conv(x, 0 if is_depthwise else shape[-1], 3))
    net.mean(x)


def attentions(net: Net, batch: int, tokens: int, heads: int) -> None:
    shape = (batch, tokens, 64 * heads)
    x = net.start_on_device(*shape)
    keys, values = (net.made("constant", shape, noise, deviation) for deviation in (4, 1))
    for _ in range(REPEATS):
        x = net.add("attention", x, keys, values, number=heads)
    net.mean(x)


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[Net], None]
    #: How many runs are timed. With 0, as many as fit in two seconds.
    runs: int

    def layers(self) -> list[Layer]:
        net = Net()
        self.build(net)
        return net.layers


def cases(is_small: bool) -> list[Case]:
    """The most telling first, since a slow GPU does not get through all."""
    side, many, runs, quick = (32, 2, 2, 2) if is_small else (224, 32, 5, 0)
    tokens, width, depth, words = (16, 128, 2, 100) if is_small else (128, 768, 12, 30522)
    found = []
    for batch, count in [(1, quick), (many, runs)]:
        encoder = partial(bert, batch=batch, tokens=tokens, width=width, depth=depth, words=words)
        builds: dict[str, Callable[[Net], None]] = {
            "MobileNetV2": partial(mobilenet_v2, batch=batch, side=side),
            "ResNet50": partial(resnet50, batch=batch, side=side),
            "BERT": encoder,
        }
        found += [Case(f"{name}, batch {batch}", it, count) for name, it in builds.items()]
    singles: dict[str, Callable[[Net], None]] = {}
    for size in [128] if is_small else [4096, 1024]:
        singles[f"matmul of side {size}"] = partial(matmuls, side=size)
    for kind, channels in [("3x3 convolution", 64), ("3x3 depthwise convolution", 144)]:
        shape = (many, side // 4, side // 4, channels)
        name = f"{kind} of {'x'.join(map(str, shape))}"
        singles[name] = partial(convolutions, shape=shape, is_depthwise="depthwise" in kind)
    heads = width // 64
    attention = partial(attentions, batch=many // 4 or 1, tokens=4 * tokens, heads=heads)
    singles[f"attention of {many // 4 or 1}x{heads} heads, {4 * tokens} tokens"] = attention
    return found + [Case(f"{REPEATS} x {name}", it, runs) for name, it in singles.items()]
