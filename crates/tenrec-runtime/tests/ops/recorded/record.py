"""Runs `cases.txt` in TensorFlow and writes `values.jsonl`, so that the tests need no TensorFlow.

pip install tensorflow tensorflow-text sentencepiece pillow && python record.py
"""

import base64
import contextlib
import io
import json
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import numpy as np
import tensorflow as tf
from PIL import Image
from sentencepiece import SentencePieceTrainer
from tensorflow.python.framework import op_def_library, op_def_registry
from tensorflow_text.core.pybinds import (
    pywrap_fast_bert_normalizer_model_builder,
    pywrap_fast_wordpiece_tokenizer_model_builder,
    pywrap_model_converter,
)

HERE = Path(__file__).resolve().parent
AS_WRITTEN = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
AS_WRITTEN.graph_options.rewrite_options.disable_meta_optimizer = True
AS_WRITTEN.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0


@dataclass
class Variable:
    """An input that becomes the kind of variable that its op takes, and is read after the call."""

    value: Any


def element(x: Any) -> Any:
    if isinstance(x, bytes):
        return x.decode("latin-1")
    if isinstance(x, np.bool_ | np.integer) or "int4" in type(x).__name__:
        return int(x)
    shortest = float(str(x)) if isinstance(x, np.float32) else float(f"{float(x):.9g}")
    return shortest if np.isfinite(shortest) else str(shortest)


def encoded(dtype: Any, value: Any) -> list[Any]:
    """The dtype, shape and elements. A complex number is two, and a string's bytes are Latin-1."""
    array = np.asarray(value, object if dtype == tf.string else None)
    flat = array.reshape(-1)
    if dtype.is_complex or dtype.is_quantized:
        flat = flat.view(flat.real.dtype if dtype.is_complex else dtype.name[1:])
    return [dtype.name, array.shape, [element(x) for x in flat]]


def registered(op: str) -> str:
    """TensorFlow Text's newer ops have a prefix, which `cases.txt` leaves out."""
    return op if op_def_registry.get(op) else f"TFText>{op}"


def sentencepiece(lines: Sequence[str], **options: Any) -> bytes:
    """A small model, whose only rules turn "ﬁ" into "fi" and a tab into a space."""
    Path("rules.tsv").write_text("FB01\t66 69\n9\t20\n")
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        normalization_rule_tsv="rules.tsv",
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def wordpiece(pieces: Sequence[str], splits_words: bool) -> Any:
    """A model that splits words would list all Chinese characters, so only its flag is set."""
    build = pywrap_fast_wordpiece_tokenizer_model_builder.build_fast_wordpiece_model
    model = np.frombuffer(build(pieces, 12, "##", "[UNK]", True, True), np.uint8).copy()
    root = model[:4].view(np.int32)[0]
    fields = model[root - model[root : root + 4].view(np.int32)[0] :][4:28].view(np.uint16)
    fields[10] = fields[11] if splits_words else 0
    return model


class Case:
    """A graph whose calls run one after another."""

    def __init__(self, text: str) -> None:
        self.random = np.random.default_rng(zlib.crc32(text.encode()))
        self.calls: list[Any] = []
        self.checked: list[Any] = []
        self.functions: dict[str, str] = {}

    def call(self, op: str, *inputs: Any, keep: Sequence[int] | None = None, **attrs: Any) -> Any:
        """`keep` lists the outputs to check, where the others are dead or may differ."""
        op = registered(op)
        definition = op_def_registry.get(op)
        if definition.deprecation.version:
            older = tf.compat.v1.GraphDef(versions={"producer": definition.deprecation.version - 1})
            tf.import_graph_def(older)
        # The library fills in a default where it is given `None`.
        implied = {
            name
            for it in definition.input_arg
            for name in (it.type_attr, it.type_list_attr, it.number_attr)
        }
        arguments: dict[str, Any] = {
            it.name: None for it in definition.attr if it.name not in implied
        }
        reads = []
        for argument, given in zip(definition.input_arg, inputs, strict=True):
            if isinstance(given, Variable):
                given, read = self.variable(given.value, argument.is_ref)
                reads.append(read)
            arguments[argument.name] = given
        with tf.control_dependencies(self.calls[-1:]):
            result = op_def_library.apply_op(op, "call", **arguments | attrs)
        self.calls.append(tf.compat.v1.get_default_graph().get_operations()[-1])
        for index, output in enumerate(self.calls[-1].outputs):
            is_value = not output.dtype._is_ref_dtype and output.dtype.is_numpy_compatible
            if is_value and (keep is None or index in keep):
                self.checked.append(output)
        for read in reads:
            read()
        return result

    def variable(self, value: Any, is_ref: bool) -> tuple[Any, Callable[[], Any]]:
        kind, name = "VariableV2" if is_ref else "VarHandleOp", f"v{len(self.calls)}"
        made = self.call(kind, dtype=value.dtype, shape=value.shape, shared_name=name)
        self.call("Assign" if is_ref else "AssignVariableOp", made, value)
        if is_ref:
            return made, partial(self.call, "DeepCopy", made)
        return made, partial(self.call, "ReadVariableOp", made, dtype=value.dtype)

    def function(self, body: Callable[..., Any]) -> Any:
        """Of float32 tensors."""
        body.__name__ = f"f{len(self.functions)}"
        inputs = [tf.TensorSpec(None)] * body.__code__.co_argcount
        traced = tf.function(body, autograph=False).get_concrete_function(*inputs)
        traced.add_to_graph()
        definition = traced.function_def.SerializeToString(deterministic=True)
        self.functions[traced.function_def.signature.name] = base64.b64encode(definition).decode()
        return traced

    def spread(self, low: float, high: float, *shape: int) -> Any:
        """No two are equal, so that nothing depends on how ties are broken."""
        count = int(np.prod(shape))
        shares = (self.random.permutation(count) + self.random.uniform(0.2, 0.8, count)) / count
        return np.round(low + shares * (high - low), 2).astype(np.float32).reshape(shape)

    def integers(self, high: int, *shape: int) -> Any:
        return self.random.integers(0, high, shape).astype(np.int32)

    def picture(self, kind: str, depth: int = 3, frames: int = 1, **options: Any) -> bytes:
        file = io.BytesIO()
        first, *rest = (
            Image.fromarray(self.integers(256, 3, 4, depth).astype(np.uint8)) for _ in range(frames)
        )
        first.save(file, kind, optimize=True, save_all=bool(rest), append_images=rest, **options)
        return file.getvalue()

    def names(self) -> dict[str, Any]:
        """What `cases.txt` can use, besides the ops."""
        reals = partial(self.spread, -2, 2)
        return {
            "f": reals,
            "p": partial(self.spread, 0.1, 0.9),
            "c": lambda *shape: reals(*shape) + 1j * reals(*shape),
            "i": lambda *shape: np.int32(np.ceil(abs(x := reals(*shape)) * 9) * np.sign(x)),
            "n": self.integers,
            "V": Variable,
            "fn": self.function,
            "picture": self.picture,
            "sentencepiece": sentencepiece,
            "wordpiece": wordpiece,
            "converter": pywrap_model_converter,
            "normalizer": pywrap_fast_bert_normalizer_model_builder,
            "np": np,
            "tf": tf,
        }

    def attr(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.attr(item) for item in value]
        if isinstance(value, tf.DType):
            return {"type": value.name}
        match getattr(getattr(value, "DESCRIPTOR", None), "name", None):
            case "TensorShapeProto":
                return {"shape": None if value.unknown_rank else [dim.size for dim in value.dim]}
            case "TensorProto":
                return {"tensor": encoded(tf.as_dtype(value.dtype), tf.make_ndarray(value))}
            case "NameAttrList":
                return {"function": self.functions[value.name]}
        return element(value) if isinstance(value, bytes) else value

    def attrs(self, call: Any) -> dict[str, Any]:
        """Without those that have their default, or that Tenrec can tell from the inputs."""
        inputs = call.op_def.input_arg
        implied = {it.type_attr for it in inputs if not (it.number_attr or it.is_ref)}
        return {
            attr.name: self.attr(call.get_attr(attr.name))
            for attr in call.op_def.attr
            if attr.name not in implied and call.node_def.attr[attr.name] != attr.default_value
        }

    def input(self, tensor: Any) -> Any:
        """A tensor, or the numbers of an earlier call and of its output."""
        if tensor.op in self.calls:
            return [self.calls.index(tensor.op), tensor.value_index]
        return self.attr(tensor.op.get_attr("value"))["tensor"]

    def run(self) -> list[Any]:
        """For each call the op, attrs, inputs and outputs. An output that is not checked is null."""
        with tf.compat.v1.Session(config=AS_WRITTEN) as session:
            values, _ = session.run([{it.name: it for it in self.checked}, self.calls[-1]])
        return [
            [
                call.type,
                self.attrs(call),
                [self.input(x) for x in call.inputs],
                [
                    encoded(y.dtype, values[y.name]) if y.name in values else None
                    for y in call.outputs
                ],
            ]
            for call in self.calls
        ]


def record(code: str, op: str, definitions: Sequence[str]) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), tf.Graph().as_default():
        case, program = Case(op + code), "\n".join([*definitions, code])
        ops = {
            word
            for word in re.findall(r"(\w+)\(", program)
            if op_def_registry.get(registered(word))
        }
        calls = {word: partial(case.call, word) for word in ops} | {"op": partial(case.call, op)}
        exec(program, calls | case.names())  # noqa: S102 - the table is part of this script
        return case.run()


def entries() -> Iterator[tuple[str, str, list[str]]]:
    """The code of each case, what `op` stands for in it, and the definitions so far."""
    definitions = []
    for lines in re.split(r"\n(?=\S)", (HERE / "cases.txt").read_text(encoding="utf-8")):
        entry = " ".join(lines.split())
        if entry.startswith("let "):
            definitions.append(entry.removeprefix("let "))
        elif heading := re.fullmatch(r"([\w ]+): (.*)", entry):
            code = heading[2] if re.search(r"\bop\(", heading[2]) else f"op({heading[2]})"
            yield from ((code, op, definitions) for op in heading[1].split())
        elif not entry.startswith("#"):
            yield entry, "", definitions


def main() -> None:
    lines = []
    for code, op, definitions in entries():
        try:
            calls = record(code, op, definitions)
        except Exception as error:
            error.add_note(f"In the case {op} {code}")
            raise
        lines.append(json.dumps(calls, separators=(",", ":"), allow_nan=False) + "\n")
    (HERE / "values.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
