"""Arrays without NumPy: made from a seed, and read and written as .npy files."""

from __future__ import annotations

import math
import random
from array import array
from collections.abc import Sequence
from pathlib import Path

Shape = tuple[int, ...]


def noise(seed: int, count: int, deviation: float) -> bytes:
    """Float32 numbers around 0, fast enough for a hundred million.

    Three bytes of each are random, and the highest has a random sign and one of two exponents,
    mixed so that the standard deviation comes out right.
    """
    # Numbers whose highest byte is h have the mean square 35 / 6 * 16**h / 4**127.
    level = math.log(deviation**2 * 6 / 35, 16) + 63.5
    low = math.floor(level)
    higher = round((16 ** (level - low) - 1) / 15 * 128)
    highest = bytes(byte & 128 | low + (byte & 127 < higher) for byte in range(256))
    dice = random.Random(seed)
    numbers = bytearray(dice.randbytes(4 * count))
    numbers[3::4] = numbers[3::4].translate(highest)
    return bytes(numbers)


def uniform(seed: int, count: int, low: float, high: float) -> bytes:
    dice = random.Random(seed)
    return array("f", (dice.uniform(low, high) for _ in range(count))).tobytes()


def indices(seed: int, count: int, end: int) -> bytes:
    return array("i", random.Random(seed).choices(range(end), k=count)).tobytes()


def write_npy(path: Path, dtype: str, shape: Shape, data: bytes) -> None:
    header = repr({"descr": dtype, "fortran_order": False, "shape": shape}).ljust(117) + "\n"
    path.write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data)


def read_npy(path: Path) -> Sequence[float]:
    """The elements of a float32 file of version 1."""
    content = path.read_bytes()
    return array("f", content[10 + int.from_bytes(content[8:10], "little") :])


def error(got: Sequence[float], expected: Sequence[float]) -> float:
    """The largest difference, as a share of the largest expected number."""
    if len(got) != len(expected) or not all(map(math.isfinite, [*got, *expected])):
        return math.inf
    return max(abs(x - y) for x, y in zip(got, expected)) / max(map(abs, expected))
