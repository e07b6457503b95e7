"""TensorFlow Lite's interpreter: `import tenrec.lite` in place of `tflite_runtime.interpreter`.

As there, bad arguments and files are a `ValueError`, and a model that cannot run a `RuntimeError`.
"""

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import convert
from .errors import Error

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]

Details = dict[str, Any]


class OpResolverType(enum.Enum):
    """Tenrec has one set of kernels, so all mean the same."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: dict[str, Any] | None = None) -> NoReturn:
    """Fails as a missing delegate does, so that a program's fallback takes over."""
    raise ValueError(f"Failed to load delegate from {library}: TENREC_DEVICE chooses a GPU")


class _Tensor(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    open_shape: list[int]
    scales: list[float]
    zero_points: list[int]
    axis: int
    block_size: int


class _Subgraph:
    """The tensors of a subgraph that can be called. Only inputs and outputs have arrays."""

    def __init__(self, model: _native.LiteModel, index: int) -> None:
        self.model, self.index = model, index
        self.tensors = [_Tensor(*fields) for fields in model.tensors(index)]
        self.inputs, self.outputs = model.ends(index)
        self.shapes = [tensor.shape for tensor in self.tensors]
        self.arrays: dict[int, NDArray[Any]] = {}
        self.is_allocated = self.is_resized = False

    def declared(self, index: int) -> _Tensor:
        if not 0 <= index < len(self.tensors):
            raise ValueError(f"there is no tensor {index} among {len(self.tensors)}")
        return self.tensors[index]

    def details(self, index: int) -> Details:
        tensor = self.declared(index)
        is_uniform = len(tensor.scales) == 1
        return {
            "name": tensor.name,
            "index": index,
            "shape": np.array(self.shapes[index], np.int32),
            "shape_signature": np.array(tensor.open_shape, np.int32),
            "dtype": np.bytes_ if tensor.dtype.hasobject else tensor.dtype.type,
            "quantization": (tensor.scales[0], tensor.zero_points[0]) if is_uniform else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(tensor.scales, np.float32),
                "zero_points": np.resize(tensor.zero_points, len(tensor.scales)).astype(np.int32),
                "quantized_dimension": tensor.axis,
                "block_size": tensor.block_size,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, shape: tuple[int, ...]) -> None:
        if index not in self.inputs:
            raise ValueError(f"tensor {index} is not an input")
        if shape != self.shapes[index]:
            self.shapes[index], self.is_resized, self.is_allocated = shape, True, False

    def allocate(self) -> None:
        if self.is_allocated:
            return
        if missing := self.model.missing:
            raise RuntimeError(f"the model needs ops that Tenrec lacks: {', '.join(missing)}")
        if self.is_resized:
            shapes = self.model.output_shapes(self.index, [self.shapes[at] for at in self.inputs])
            for index, shape in zip(self.outputs, shapes, strict=True):
                self.shapes[index] = self.shapes[index] if shape is None else tuple(shape)
        for index in self.inputs + self.outputs:
            if index not in self.arrays or self.arrays[index].shape != self.shapes[index]:
                dtype = self.tensors[index].dtype
                self.arrays[index] = np.full(
                    self.shapes[index], b"" if dtype.hasobject else 0, dtype
                )
        self.model.reset()
        self.is_allocated = True

    def array(self, index: int) -> NDArray[Any]:
        if self.is_allocated and (array := self.arrays.get(index)) is not None:
            return array
        name = self.declared(index).name
        if (constant := self.model.constant(self.index, index)) is not None:
            return constant
        if index in self.inputs + self.outputs:
            raise ValueError(f"tensor '{name}' has no memory: call allocate_tensors() first")
        raise ValueError(f"tensor '{name}' has no memory: only inputs, outputs and constants do")

    def set(self, index: int, value: ArrayLike) -> None:
        tensor = self.declared(index)
        if index not in self.inputs:
            raise ValueError(f"tensor {index} is not an input")
        target = self.array(index)
        is_text = target.dtype.hasobject
        array = convert(value, target.dtype, tensor.name) if is_text else np.asarray(value)
        if array.dtype != target.dtype or array.shape != target.shape:
            raise ValueError(
                f"Cannot set tensor {index}, '{tensor.name}': expected {target.dtype} of shape "
                f"{target.shape}, got {array.dtype} of shape {array.shape}"
            )
        target[...] = array

    def invoke(self) -> None:
        if not self.is_allocated:
            raise RuntimeError("the model is not ready: call allocate_tensors() first")
        try:
            results = self.model.invoke(self.index, [self.arrays[at] for at in self.inputs])
        except Error as error:
            raise RuntimeError(str(error)) from error
        for index, result in zip(self.outputs, results, strict=True):
            self.arrays[index], self.shapes[index] = result, result.shape


class SignatureRunner:
    """Runs one signature: `runner(**arrays)` gives a dictionary of arrays."""

    def __init__(self, subgraph: _Subgraph, inputs: dict[str, int], outputs: dict[str, int]):
        self._subgraph, self._inputs, self._outputs = subgraph, inputs, outputs

    def __call__(self, /, **arrays: ArrayLike) -> dict[str, NDArray[Any]]:
        if arrays.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes {list(self._inputs)}, but got {list(arrays)}")
        for name, index in self._inputs.items():
            self._subgraph.resize(index, np.shape(arrays[name]))
        self._subgraph.allocate()
        for name, index in self._inputs.items():
            self._subgraph.set(index, arrays[name])
        self._subgraph.invoke()
        return {name: self._subgraph.array(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}


class Interpreter:
    """A `.tflite` model, with the methods of `tflite_runtime`'s. One thread at a time may use it.

    Args:
        model_path: The model's file, or else
        model_content: its bytes.
        num_threads: The most threads that one op uses. The default is one per core.
        experimental_preserve_all_tensors: Is refused. `tenrec.Model.observe` shows inner tensors.

    The other `experimental_` arguments choose among LiteRT's kernels, and are ignored.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **experimental: object,
    ) -> None:
        if unknown := [name for name in experimental if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter() got an unexpected keyword argument '{unknown[0]}'")
        if bool(model_path) == bool(model_content):
            raise ValueError("give either model_path or model_content")
        if num_threads is not None and num_threads < 1:
            raise ValueError("num_threads must be at least 1")
        if experimental_preserve_all_tensors:
            raise ValueError("Tenrec keeps no inner tensors: tenrec.Model.observe shows them")
        try:
            if model_path:
                with open(model_path, "rb") as file:
                    model_content = file.read()
            self._model = _native.LiteModel(bytes(model_content or b""), num_threads)
        except (OSError, Error) as error:
            raise ValueError(f"Could not open '{model_path or 'the model'}': {error}") from error
        self._main = _Subgraph(self._model, 0)
        self._subgraphs, self._runners = {0: self._main}, {}
        for key, index, inputs, outputs in sorted(self._model.signatures):
            ends = dict(sorted(inputs)), dict(sorted(outputs))
            self._runners[key] = SignatureRunner(self._subgraph(index), *ends)

    def _subgraph(self, index: int) -> _Subgraph:
        if index not in self._subgraphs:
            self._subgraphs[index] = _Subgraph(self._model, index)
        return self._subgraphs[index]

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def get_input_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(index) for index in range(len(subgraph.tensors))]

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int] | NDArray[Any], strict: bool = False
    ) -> None:
        """With `strict`, only the sizes that the file leaves open may change."""
        shape = tuple(int(size) for size in tensor_size)
        if any(size < 0 for size in shape):
            raise ValueError(f"{shape} is not a shape")
        allowed = self._main.declared(input_index).open_shape
        fits = all(own in (-1, size) for own, size in zip(allowed, shape, strict=False))
        if strict and not (fits and len(allowed) == len(shape)):
            raise RuntimeError(f"the shape {shape} does not fit {allowed}")
        self._main.resize(input_index, shape)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copies `value`, which must have the input's type and shape."""
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        """A copy of an input, an output or a constant."""
        return self._subgraph(subgraph_index).array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives the tensor without a copy. Call it anew after each `invoke`."""
        return lambda: self._main.array(tensor_index)

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        self._model.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(runner._inputs), "outputs": list(runner._outputs)}
            for key, runner in self._runners.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the model has only one signature."""
        if signature_key is None and len(self._runners) == 1:
            [signature_key] = self._runners
        if signature_key not in self._runners:
            raise ValueError(f"the signatures are {list(self._runners)}, not {signature_key!r}")
        return self._runners[signature_key]
