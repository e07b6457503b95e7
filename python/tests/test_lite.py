"""The interpreter, against what LiteRT gave for the same files."""

import json
from pathlib import Path

import numpy as np
import pytest
from tenrec.lite import Interpreter, load_delegate

RECORDED = Path("crates/tenrec/tests/tflite/recorded")


def array(dtype, shape, values):
    if dtype == "string":
        return np.array([text.encode() for text in values], object).reshape(shape)
    return np.array(values, dtype).reshape(shape)


def run(interpreter, signature, inputs):
    if interpreter.get_signature_list():
        return interpreter.get_signature_runner(signature)(**inputs)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], inputs[port["name"]])
    interpreter.invoke()
    ports = interpreter.get_output_details()
    return {port["name"]: interpreter.get_tensor(port["index"]) for port in ports}


@pytest.mark.parametrize("name", ["stateful", "table", "recurrent", "uint8", "detection"])
def test_the_results_are_those_of_litert(name):
    record = json.loads((RECORDED / f"{name}.json").read_text())
    interpreter = Interpreter(model_content=(RECORDED / f"{name}.tflite").read_bytes())
    for step in record["runs"]:
        inputs = {key: array(**value) for key, value in step["inputs"].items()}
        outputs = run(interpreter, step["signature"], inputs)
        assert outputs.keys() == step["outputs"].keys()
        for key, value in step["outputs"].items():
            got, wanted = outputs[key], array(**value)
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if got.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, record["tolerance"], record["tolerance"])
            else:
                assert got.tolist() == wanted.tolist()


def test_a_resized_input_gives_its_outputs_their_shapes():
    interpreter = Interpreter(RECORDED / "stateful.tflite")
    [x] = interpreter.get_input_details()
    assert x["shape_signature"].tolist() == [-1, 2]
    with pytest.raises(RuntimeError, match="does not fit"):
        interpreter.resize_tensor_input(x["index"], [4, 3], strict=True)
    interpreter.resize_tensor_input(x["index"], [4, 2], strict=True)
    interpreter.allocate_tensors()
    [twice] = [it for it in interpreter.get_output_details() if it["shape"].tolist() == [4, 2]]
    interpreter.tensor(x["index"])()[:] = 3
    interpreter.invoke()
    assert interpreter.tensor(twice["index"])().tolist() == [[6, 6]] * 4


def test_mistakes_raise_what_litert_raises():
    interpreter = Interpreter(RECORDED / "colours.tflite")
    [port] = interpreter.get_input_details()
    pixels = np.zeros(port["shape"], port["dtype"])
    with pytest.raises(RuntimeError, match="allocate_tensors"):
        interpreter.invoke()
    interpreter.allocate_tensors()
    for index, value in [(port["index"], pixels + 0.5), (port["index"], pixels[0]), (-1, pixels)]:
        with pytest.raises(ValueError, match="tensor"):
            interpreter.set_tensor(index, value)
    for path in ["nowhere.tflite", "README.md", RECORDED / "bad_index.tflite", None]:
        with pytest.raises(ValueError):
            Interpreter(path)
    with pytest.raises(RuntimeError, match="lacks"):
        Interpreter(RECORDED / "lacking.tflite").allocate_tensors()
    with pytest.raises(ValueError, match="delegate"):
        load_delegate("libedgetpu.so.1")
