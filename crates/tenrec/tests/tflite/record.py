"""Writes `recorded/`: small .tflite models, each with inputs and the results that LiteRT gives.

It needs `tensorflow` and `ai-edge-litert`. Arguments name the models to write; the default is all.
"""

import json
import sys
from pathlib import Path

import assembled
import converted
import numpy as np
from ai_edge_litert.interpreter import Interpreter

FOLDER = Path(__file__).resolve().parent / "recorded"


def litert(content, runs):
    """One interpreter does all the runs, so that each sees the state that the last one left."""
    interpreter = Interpreter(model_content=content)
    for signature, inputs in runs:
        if interpreter.get_signature_list():
            yield interpreter.get_signature_runner(signature)(**inputs)
            continue
        if inputs is runs[0][1]:
            interpreter.allocate_tensors()
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], inputs[port["name"]])
        interpreter.invoke()
        ports = interpreter.get_output_details()
        yield {port["name"]: interpreter.get_tensor(port["index"]) for port in ports}


def described(arrays):
    def one(array):
        values = np.ravel(array)
        if values.dtype.kind in "OS":
            dtype, values = "string", [text.decode() for text in values]
        elif values.dtype.kind == "f":
            dtype, values = values.dtype.name, [float(f"{number:.7g}") for number in values]
        else:
            dtype, values = values.dtype.name, [int(number) for number in values]
        return {"dtype": dtype, "shape": np.shape(array), "values": values}

    return {name: one(array) for name, array in sorted(arrays.items())}


FOLDER.mkdir(exist_ok=True)
for make in converted.CASES + assembled.CASES:
    if sys.argv[1:] and make.__name__ not in sys.argv:
        continue
    assembled.RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state
    case = make()
    (FOLDER / f"{make.__name__}.tflite").write_bytes(case.content)
    if not case.runs:
        continue
    results = case.results or litert(case.content, case.runs)
    runs = [
        {"signature": signature, "inputs": described(inputs), "outputs": described(outputs)}
        for (signature, inputs), outputs in zip(case.runs, results, strict=True)
    ]
    text = json.dumps({"tolerance": case.tolerance, "runs": runs}, separators=(",", ":"))
    (FOLDER / f"{make.__name__}.json").write_text(text + "\n")
