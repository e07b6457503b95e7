"""Hearing of nodes."""

import gc
import weakref

import pytest
import tenrec


def test_values_are_reported_until_the_end(digits, seven):
    nodes = []
    with digits.observe(nodes.append, lambda _, op: op == "Softmax"):
        outputs = digits(seven)
    digits(seven)
    [node] = nodes
    assert (node.op, node.slot) == ("Softmax", 0) and node.device.endswith(digits.device)
    assert node.value.tolist() == outputs["probabilities"].tolist()


def test_without_values_each_node_is_reported_once(digits, seven):
    nodes = []
    digits.observe(nodes.append, values=False)
    gc.collect()
    digits(seven)
    assert "Conv2D" in {node.op for node in nodes}
    assert len({node.name for node in nodes}) == len(nodes)
    assert all(node.value is None for node in nodes)


def fail(*_):
    raise EOFError("mine")


@pytest.mark.parametrize("functions", [(fail, None), (print, fail)])
def test_an_exception_stops_the_run_and_reaches_the_caller(digits, seven, functions):
    with digits.observe(*functions), pytest.raises(EOFError, match="mine"):
        digits(seven)
    assert digits(seven)["probabilities"].argmax() == 7


def test_a_callback_may_run_a_model_and_close_its_subscription(digits, seven):
    seen = []

    def once(_):
        subscription.close()
        seen.append(digits(seven)["probabilities"].argmax())

    subscription = digits.observe(once)
    digits(seven)
    assert seen == [7]


def test_a_callback_that_holds_its_model_does_not_keep_it():
    model = tenrec.load("examples/digits/model")
    model.observe(model.run)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
