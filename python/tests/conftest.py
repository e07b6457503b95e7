import json
from pathlib import Path

import numpy as np
import pytest
import tenrec

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def at_the_root(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.fixture
def digits():
    return tenrec.load("examples/digits/model")


@pytest.fixture
def seven():
    return np.array(json.loads(Path("examples/digits/seven.json").read_text()), np.float32)


@pytest.fixture
def graph(tmp_path):
    """Loads nodes, each as `(name, op, inputs, attrs)` with attrs in protobuf's text format."""

    def load(*nodes):
        text = ""
        for name, op, inputs, attrs in nodes:
            fields = [f'input: "{source}"' for source in inputs.split()]
            fields += [f'attr {{ key: "{key}" value {{ {it} }} }}' for key, it in attrs.items()]
            text += f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'
        (tmp_path / "graph.pbtxt").write_text(text)
        return tenrec.load(tmp_path / "graph.pbtxt")

    return load


@pytest.fixture
def echo(graph):
    """A model whose `y` is its `x`."""
    return lambda dtype: graph(
        ("x", "Placeholder", "", {"dtype": f"type: DT_{dtype}"}),
        ("y", "Identity", "x", {"T": f"type: DT_{dtype}"}),
    )


@pytest.fixture
def looping(graph):
    """A model that runs for as long as its `x` is true."""
    bools = {"T": "type: DT_BOOL"}
    return graph(
        ("x", "Placeholder", "", {"dtype": "type: DT_BOOL"}),
        ("enter", "Enter", "x", {**bools, "frame_name": 's: "loop"'}),
        ("merge", "Merge", "enter next", {**bools, "N": "i: 2"}),
        ("go", "LoopCond", "merge", {}),
        ("switch", "Switch", "merge go", bools),
        ("next", "NextIteration", "switch:1", bools),
        ("y", "Exit", "switch", bools),
    )
