"""What goes in and what comes out."""

import sys

import numpy as np
import pytest
from tenrec.errors import InvalidArgumentError

TYPES = {"FLOAT": "f4", "DOUBLE": "f8", "HALF": "f2", "BOOL": "?", "COMPLEX64": "c8", "QINT8": "i1"}
TYPES |= {f"{u}INT{n * 8}": f"{u.lower() or 'i'}{n}" for u in ("", "U") for n in (1, 2, 4, 8)}


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
def test_every_type_and_shape_comes_back(echo, name, dtype):
    model = echo(name)
    for shape in [(), (0, 3), (2, 3)]:
        x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
        np.testing.assert_array_equal(model(x=x)["y"], x, strict=True)


def test_any_layout_gives_the_same_numbers(echo):
    model, x = echo("FLOAT"), np.arange(12, dtype="f4").reshape(3, 4)
    misaligned = np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1)
    for given in [x.T, x[::-1, ::2], x.astype(">f4"), x.astype("f8"), x.tolist(), misaligned, 2]:
        np.testing.assert_array_equal(model(x=given)["y"], np.array(given, "f4"), strict=True)


def test_types_that_numpy_lacks_are_shown_as_wider_ones(echo):
    for name, x, y in [
        ("BFLOAT16", [1.0, 1.001, 257.5], np.array([1, 1, 258], "f4")),
        ("FLOAT8_E4M3FN", [-1.5, 17.5], np.array([-1.5, 18], "f4")),
        ("INT4", [-8, 7], np.array([-8, 7], "i1")),
    ]:
        np.testing.assert_array_equal(echo(name)(x=x)["y"], y, strict=True)


def test_integers_are_narrowed_only_if_they_fit(echo):
    assert echo("UINT8")(x=[0, 255])["y"].tolist() == [0, 255]
    assert echo("INT32")(x=[])["y"].shape == (0,)


@pytest.mark.parametrize(
    ("dtype", "x"),
    [
        ("UINT8", [256]),
        ("UINT8", [-1]),
        ("INT4", [8]),
        ("INT32", [1.5]),
        ("INT64", [2**64]),
        ("FLOAT", [1j]),
        ("FLOAT", "1.5"),
        ("FLOAT", None),
        ("FLOAT", [[1], [1, 2]]),
        ("BOOL", [2]),
        ("STRING", [1]),
        ("STRING", [["a"], ["b", "c"]]),
        ("RESOURCE", "a"),
    ],
)
def test_a_value_that_would_change_is_refused(echo, dtype, x):
    with pytest.raises(InvalidArgumentError, match="input 'x'"):
        echo(dtype)(x=x)


def test_strings_go_in_as_text_or_bytes_and_come_out_as_bytes(echo):
    model = echo("STRING")
    y = model(x=[["é", b"\xff\0"], [bytearray(b"ab"), ""]])["y"]
    assert y.tolist() == [[b"\xc3\xa9", b"\xff\0"], [b"ab", b""]]
    assert model(x=np.array([["a", "bc"], ["d", "e"]]).T)["y"][1].tolist() == [b"bc", b"e"]
    assert model(x="word")["y"].shape == ()


def test_dlpack_goes_both_ways(echo):
    x = np.arange(4, dtype="f4")

    class Foreign:
        __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    assert np.from_dlpack(echo("FLOAT")(x=Foreign())["y"]).tolist() == x.tolist()


def test_a_result_shares_memory_with_nothing(graph, echo):
    x = np.zeros(3, "f4")
    holders = sys.getrefcount(x)
    echo("FLOAT")(x=x)["y"][:] = 1
    later = sys.getrefcount(x)
    assert not x.any() and later == holders

    value = "tensor { dtype: DT_FLOAT tensor_shape {} float_val: 5 }"
    model = graph(("y", "Const", "", {"dtype": "type: DT_FLOAT", "value": value}))
    model()["y"][...] = 1
    assert model()["y"] == 5


def test_a_variable_keeps_a_copy_of_an_input(graph):
    floats = {"dtype": "type: DT_FLOAT"}
    model = graph(
        ("x", "Placeholder", "", floats),
        ("v", "VarHandleOp", "", {**floats, "shape": "shape { unknown_rank: true }"}),
        ("assign", "AssignVariableOp", "v x", floats),
        ("after", "ReadVariableOp", "v ^assign", floats),
        ("read", "ReadVariableOp", "v", floats),
    )
    x = np.ones(3, "f4")
    model.run({"x": x}, outputs=["after"])["after"][:] = 2
    x[:] = 3
    assert model.run({}, outputs=["read"])["read"].tolist() == [1, 1, 1]
