"""Loading and calling models, and the command."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import tenrec
from tenrec import errors


@pytest.mark.parametrize(
    "path",
    [
        "examples/digits/model",
        "examples/digits/tfjs/model.json",
        "crates/tenrec/tests/keras/recorded/small.keras",
        "crates/tenrec/tests/keras/recorded/latest.h5",
        "crates/tenrec/tests/tflite/recorded/colours.tflite",
    ],
)
def test_every_format_runs_as_its_signature_says(path):
    model = tenrec.load(path, device="CPU:0", precision="float32", threads=1)
    [signature, *_] = model.signatures.values()
    specs = signature.inputs.items()
    outputs = signature(**{n: np.ones([d or 1 for d in it.shape], it.dtype) for n, it in specs})
    assert {name: array.dtype for name, array in outputs.items()} == {
        name: spec.dtype for name, spec in signature.outputs.items()
    }


def test_all_ways_to_call_agree(digits, seven):
    signature = digits.signatures["serving_default"]
    assert signature.inputs["image"].shape == (None, 8, 8, 1)
    for outputs in [digits(image=seven), digits(seven), signature.run({"image": seven})]:
        assert outputs["probabilities"][0, 7] == pytest.approx(0.99998, abs=1e-5)


def test_mistakes_raise_the_exception_of_their_code(digits, seven):
    with pytest.raises(errors.NotFoundError, match="nowhere") as caught:
        tenrec.load("nowhere")
    assert pickle.loads(pickle.dumps(caught.value)).code == 5
    for inputs, words in [({"picture": seven}, "picture"), ({}, "image"), ({"image": [1]}, "8,8")]:
        with pytest.raises(errors.InvalidArgumentError, match=words):
            digits(**inputs)
    with pytest.raises(TypeError, match="name the inputs"):
        digits(seven, seven)
    for settings in [{"precision": "int3"}, {"threads": 0}]:
        with pytest.raises(errors.InvalidArgumentError, match="precision|thread"):
            tenrec.load("examples/digits/model", **settings)


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


def test_the_example_sees_a_seven():
    files = "examples/digits/model", "examples/digits/seven.json"
    assert python("examples/python/classify.py", *files).stdout == "7 0.99998\n"


def test_the_command_is_there():
    assert python("-m", "tenrec", "--version").stdout == f"tenrec {tenrec.__version__}\n"
    failure = python("-m", "tenrec", "inspect", "nowhere")
    assert failure.returncode == 1 and "nowhere" in failure.stderr
