"""Turning what callers give into arrays that the native module can borrow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InvalidArgumentError


def as_array(value: Any) -> NDArray[Any]:
    """Shares the memory of another library's tensor, through DLPack if there is no other way."""
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)


def convert(value: Any, dtype: np.dtype[Any] | None, name: str) -> NDArray[Any]:
    """An aligned array in row-major order, of `bytes` if `dtype` is `object`.

    Floats may be rounded. Any other change of a value is refused.
    """
    try:
        if dtype is not None and dtype.hasobject:
            return _strings(value)
        array = as_array(value)
        if dtype is None and array.dtype.kind in "OSUT":
            return _strings(value)
        return _numbers(array, array.dtype if dtype is None else dtype)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"input '{name}': {error}") from error


def _numbers(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.size and not np.can_cast(array.dtype, dtype):
        if array.dtype.kind in "iu" and dtype.kind in "iu":
            least, most, limits = int(array.min()), int(array.max()), np.iinfo(dtype)
            if least < limits.min or most > limits.max:
                raise ValueError(f"the numbers from {least} to {most} do not fit in {dtype}")
        elif not np.can_cast(array.dtype, dtype, "same_kind"):
            raise TypeError(f"expected {dtype}, got {array.dtype}")
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def _strings(value: Any) -> NDArray[np.object_]:
    # As objects from the start, since NumPy's own strings lose their trailing NULs.
    array = np.array(_frozen(value), dtype=object, order="C")
    flat = array.reshape(-1)
    for index, item in enumerate(flat):
        if not isinstance(item, str | bytes):
            raise TypeError(f"expected str or bytes, got {type(item).__name__}")
        flat[index] = item.encode() if isinstance(item, str) else item
    return array


def _frozen(value: Any) -> Any:
    """NumPy would take a mutable string of bytes for an array of numbers."""
    if isinstance(value, list | tuple):
        return [_frozen(item) for item in value]
    return bytes(value) if isinstance(value, bytearray | memoryview) else value
