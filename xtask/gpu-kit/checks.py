"""Checks of the C library on TENREC_DEVICE: checks.py ops|training SIZE.

It prints JSON with a `summary` and a list of `faults`.
"""

from __future__ import annotations

import json
import math
import sys
from array import array
from pathlib import Path
from typing import Any

from arrays import noise
from eager import DTYPES, Context, Handle, OpError

TOLERANCE = 1e-4
Outcome = tuple[str, list[str]]


def is_plain(attrs: dict[str, Any], tensors: list[Any]) -> bool:
    """Whether a call has only the attrs and the tensors that `eager` knows."""

    def is_known(value: Any) -> bool:
        if isinstance(value, list):
            return all(type(item) is int for item in value)
        return not isinstance(value, dict) or value.get("type") in DTYPES

    is_seeded_or_listed = "seed" in attrs or "N" in attrs
    are_known = all(tensor and tensor[0] in DTYPES for tensor in tensors)
    return are_known and all(map(is_known, attrs.values())) and not is_seeded_or_listed


def numbers(tensor: list[Any]) -> list[Any]:
    """Infinities and NaN are recorded as strings."""
    return [float(x) for x in tensor[2]] if tensor[0] == "float32" else list(tensor[2])


def is_close(got: float, expected: float) -> bool:
    if isinstance(expected, float) and math.isfinite(expected):
        return abs(got - expected) <= TOLERANCE * (1 + abs(expected))
    return got == expected or (math.isnan(got) and math.isnan(expected))


def ops(is_small: bool) -> Outcome:
    """Single calls, against the results that were recorded from TensorFlow."""
    lines = Path(__file__).with_name("values.jsonl").read_text(encoding="utf-8").splitlines()
    calls = [case[0] for case in map(json.loads, lines) if len(case) == 1]
    calls = [it for it in calls if it[2] and it[3] and is_plain(it[1], it[2] + it[3])]
    calls = calls[:: 24 if is_small else 1]
    context, on_gpu, faults = Context(), 0, []
    for op, attrs, inputs, outputs in calls:
        try:
            results = context.run(
                op, [Handle.of(it[0], it[1], numbers(it)) for it in inputs], attrs
            )
            on_gpu += "GPU" in results[0].device()
            for (shape, got), expected in zip(map(Handle.read, results), outputs):
                if shape != expected[1] or not all(map(is_close, got, numbers(expected))):
                    faults.append(f"{op} of {inputs} gives {got}, not {expected[2]}")
        except OpError as error:
            faults.append(f"{op}: {error}")
    faults += [f"the device was lost: {reason}" for reason in context.losses]
    return f"{len(calls)} cases, {on_gpu} of them on the GPU", faults


def train(context: Context, steps: int, loses: bool) -> tuple[list[float], list[float], str]:
    """Fits two layers. Gives the errors on the way, the weights, and the device at the end."""

    def matrix(seed: int, rows: int, columns: int, deviation: float) -> Handle:
        elements = array("f", noise(seed, rows * columns, deviation))
        return Handle.of("float32", [rows, columns], elements)

    op, truth, errors = context, matrix(0, 32, 8, 0.2), []
    weights = [matrix(1, 32, 64, 0.2), matrix(2, 64, 8, 0.1)]
    rate, axes = Handle.of("float32", [], [0.002]), Handle.of("int32", [2], [0, 1])
    for step in range(steps):
        x = matrix(3 + step, 64, 32, 1)
        hidden = op("Tanh", op("MatMul", x, weights[0]))
        miss = op("Sub", op("MatMul", hidden, weights[1]), op("MatMul", x, truth))
        if loses and step % 10 == 7:
            context.lose(miss.device())
        back = op("TanhGrad", hidden, op("MatMul", miss, weights[1], transpose_b=True))
        slopes = [op("MatMul", *pair, transpose_a=True) for pair in [(x, back), (hidden, miss)]]
        weights = [op("Sub", it, op("Mul", rate, slope)) for it, slope in zip(weights, slopes)]
        if step % 4 == 0:
            errors += op("Mean", op("Square", miss), axes).read()[1]
    return errors, [x for it in weights for x in it.read()[1]], weights[0].device()


def training(is_small: bool) -> Outcome:
    """Training during which the device is dropped, against the same left alone."""
    context, steps = Context(), 20 if is_small else 100
    calm, disturbed = (train(context, steps, loses) for loses in (False, True))
    (first, *_, last), losses = calm[0], len(context.losses)
    requirements = {
        "it does not learn": last < first / 2,
        "losses change the results": calm == disturbed,
        f"{losses} losses were reported": losses == steps // 10,
        f"it ends on {disturbed[2]}": "GPU" in disturbed[2],
    }
    summary = f"{steps} steps with {losses} losses, error from {first:.3f} to {last:.3f}"
    return summary, [fault for fault, holds in requirements.items() if not holds]


if __name__ == "__main__":
    summary, faults = {"ops": ops, "training": training}[sys.argv[1]](sys.argv[2] == "small")
    print(json.dumps({"summary": summary, "faults": faults}))
