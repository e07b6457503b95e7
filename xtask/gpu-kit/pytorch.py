"""Times the cases in eager PyTorch, in strict float32: pytorch.py SIZE FOLDER.

It prints a line of JSON for each case, and writes the case's output to the folder.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
from array import array
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from arrays import write_npy
from models import Case, Layer, cases
from torch import Tensor


def tensor(layer: Layer) -> Tensor:
    dtype = torch.int32 if layer.op == "ids" else torch.float32
    numbers = torch.frombuffer(bytearray(layer.data()), dtype=dtype).reshape(layer.shape)
    is_image = len(layer.shape) == 4 and layer.op != "weight"
    return numbers.permute(0, 3, 1, 2).contiguous() if is_image else numbers


def attention(q: Tensor, k: Tensor, v: Tensor, heads: int) -> Tensor:
    q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def function(layer: Layer) -> Callable[..., Tensor]:
    if layer.op in ("conv", "depthwise"):
        groups = 1 if layer.op == "conv" else layer.shape[-1]
        padding = layer.inputs[1].shape[0] // 2
        return partial(F.conv2d, stride=layer.number, padding=padding, groups=groups)
    functions: dict[str, Callable[..., Tensor]] = {
        "add": torch.add,
        "attention": partial(attention, heads=layer.number),
        "batch_norm": lambda x, scale, shift, *moments: F.batch_norm(x, *moments, scale, shift),
        "embed": lambda table, ids: F.embedding(ids, table),
        "gelu": F.gelu,
        "layer_norm": lambda x, scale, shift: F.layer_norm(x, scale.shape, scale, shift),
        "linear": F.linear,
        "max_pool": partial(F.max_pool2d, kernel_size=3, stride=2, padding=1),
        "mean": partial(torch.mean, dim=(2, 3) if len(layer.inputs[0].shape) == 4 else 1),
        "mul": torch.mul,
        "relu": torch.relu_,
        "relu6": partial(F.relu6, inplace=True),
    }
    return functions[layer.op]


def model(layers: list[Layer], device: str) -> Callable[[], Tensor]:
    """A run, from an input on the host to an output on the host, as `tenrec bench` times it."""
    orders = {"conv": (3, 2, 0, 1), "depthwise": (2, 3, 0, 1), "linear": (1, 0)}
    given = tensor(layers[0])
    weights = {it: tensor(it).to(device) for it in layers[1:] if not it.inputs}
    for layer in layers:
        if layer.op in orders:
            kernel = layer.inputs[1]
            weights[kernel] = weights[kernel].permute(orders[layer.op]).contiguous()
    last_reader = {x: layer for layer in layers for x in layer.inputs if x not in weights}
    steps = [
        (layer, function(layer), {x for x in layer.inputs if last_reader.get(x) is layer})
        for layer in layers
        if layer.inputs
    ]

    def run() -> Tensor:
        weights[layers[0]] = given.to(device)
        for layer, compute, dead in steps:
            weights[layer] = compute(*[weights[x] for x in layer.inputs])
            for x in dead:
                del weights[x]
        return weights.pop(layers[-1]).cpu()

    return run


def milliseconds(run: Callable[[], Tensor], runs: int) -> float:
    for _ in range(3):
        run()
    times: list[float] = []
    while len(times) < (runs or 10) or (not runs and sum(times) < 2):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times)


def measure(case: Case, device: str, output: Path) -> float:
    run = model(case.layers(), device)
    result = run()
    write_npy(output, "<f4", tuple(result.shape), array("f", result.flatten().tolist()).tobytes())
    return milliseconds(run, case.runs)


def main(size: str, folder: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    device, name = "cpu", "the CPU"
    for kind in ("xpu", "cuda"):
        if hasattr(torch, kind) and getattr(torch, kind).is_available():
            device, name = kind, getattr(torch, kind).get_device_name()
    with torch.inference_mode():
        for number, case in enumerate(cases(size == "small")):
            ms = measure(case, device, Path(folder, f"{number}.npy"))
            print(json.dumps({"peer": f"{torch.__version__} on {name}", "ms": ms}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
