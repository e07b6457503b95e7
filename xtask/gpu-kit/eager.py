"""As much of TensorFlow's eager C API as the checks need, on the library beside this file."""

from __future__ import annotations

import ctypes
import math
from array import array
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

#: TensorFlow's number for each type, and the code of `array`.
DTYPES = {"float32": (1, "f"), "int32": (3, "i"), "uint8": (4, "B"), "int64": (9, "q")}
DTYPES["bool"] = (10, "B")
LIBRARY = ctypes.CDLL(str(Path(__file__).with_name("libtensorflow.so")))
LOSS_CALLBACK = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p, c_int)


class OpError(Exception):
    """A call's status was not OK."""


def call(name: str, *arguments: object, gives: Any = c_void_p) -> Any:
    function = getattr(LIBRARY, name)
    function.restype = gives
    result = function(*arguments)
    return c_void_p(result) if gives is c_void_p else result


STATUS = call("TF_NewStatus")


def checked(name: str, *arguments: object, gives: Any = c_void_p) -> Any:
    result = call(name, *arguments, STATUS, gives=gives)
    if call("TF_GetCode", STATUS, gives=c_int):
        raise OpError(call("TF_Message", STATUS, gives=c_char_p).decode())
    return result


class Handle:
    def __init__(self, raw: c_void_p) -> None:
        self.raw = raw

    def __del__(self) -> None:
        call("TFE_DeleteTensorHandle", self.raw)

    @staticmethod
    def of(dtype: str, shape: Sequence[int], elements: Sequence[float]) -> Handle:
        (number, code), dims = DTYPES[dtype], (c_int64 * len(shape))(*shape)
        data = array(code, elements).tobytes()
        tensor = call("TF_AllocateTensor", number, dims, len(shape), c_size_t(len(data)))
        ctypes.memmove(call("TF_TensorData", tensor), data, len(data))
        handle = Handle(checked("TFE_NewTensorHandle", tensor))
        call("TF_DeleteTensor", tensor)
        return handle

    def device(self) -> str:
        return str(checked("TFE_TensorHandleBackingDeviceName", self.raw, gives=c_char_p).decode())

    def read(self) -> tuple[list[int], list[float]]:
        """The shape and the elements."""
        tensor = checked("TFE_TensorHandleResolve", self.raw)
        rank, number = (call(name, tensor, gives=c_int) for name in ("TF_NumDims", "TF_TensorType"))
        shape = [call("TF_Dim", tensor, axis, gives=c_int64) for axis in range(rank)]
        elements = array(dict(DTYPES.values())[number])
        size = math.prod(shape) * elements.itemsize
        elements.frombytes(ctypes.string_at(call("TF_TensorData", tensor), size))
        call("TF_DeleteTensor", tensor)
        return shape, list(elements)


def set_attr(op: c_void_p, name: bytes, value: Any) -> None:
    if isinstance(value, bool):
        call("TFE_OpSetAttrBool", op, name, int(value))
    elif isinstance(value, int):
        call("TFE_OpSetAttrInt", op, name, c_int64(value))
    elif isinstance(value, float):
        call("TFE_OpSetAttrFloat", op, name, c_float(value))
    elif isinstance(value, str):
        call("TFE_OpSetAttrString", op, name, value.encode(), c_size_t(len(value.encode())))
    elif isinstance(value, list):
        call("TFE_OpSetAttrIntList", op, name, (c_int64 * len(value))(*value), len(value))
    else:
        call("TFE_OpSetAttrType", op, name, DTYPES[value["type"]][0])


class Context:
    """Its default device is the one that TENREC_DEVICE names."""

    def __init__(self) -> None:
        self.raw = checked("TFE_NewContext", call("TFE_NewContextOptions"))
        self.losses: list[str] = []
        self.note = LOSS_CALLBACK(lambda _, device, reason, __: self.losses.append(reason.decode()))
        call("Tenrec_ContextOnDeviceLost", self.raw, self.note, None)

    def run(self, name: str, inputs: Sequence[Handle], attrs: dict[str, Any]) -> list[Handle]:
        op = checked("TFE_NewOp", self.raw, name.encode())
        try:
            for handle in inputs:
                checked("TFE_OpAddInput", op, handle.raw)
            for key, value in attrs.items():
                set_attr(op, key.encode(), value)
            results, count = (c_void_p * 16)(), c_int(16)
            checked("TFE_Execute", op, results, byref(count))
            return [Handle(c_void_p(raw)) for raw in results[: count.value]]
        finally:
            call("TFE_DeleteOp", op)

    def __call__(self, name: str, *inputs: Handle, **attrs: Any) -> Handle:
        return self.run(name, inputs, attrs)[0]

    def lose(self, device: str) -> None:
        checked("Tenrec_ContextLoseDevice", self.raw, device.encode())
