"""The samples of the README and of docs/python.md."""

import numpy as np


def test_running(seven):
    pixels = seven

    import tenrec

    model = tenrec.load("examples/digits/model")
    probabilities = model(image=pixels)["probabilities"]

    assert probabilities.argmax() == 7

    signature = model.signatures["serving_default"]
    assert signature.inputs["image"].shape == (None, 8, 8, 1)
    outputs = signature.run({"image": pixels}, outputs=["Softmax"], timeout=10)

    assert outputs["Softmax"].argmax() == 7

    nodes = []
    with model.observe(nodes.append, select=lambda name, op: op == "Relu"):
        model(image=pixels)
    activations = {node.name: node.value for node in nodes}

    assert activations and all(value.min() == 0 for value in activations.values())


def test_lite():
    path = "crates/tenrec/tests/tflite/recorded/colours.tflite"

    from tenrec.lite import Interpreter

    interpreter = Interpreter(model_path=path)
    interpreter.allocate_tensors()
    [image], [scores] = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.set_tensor(image["index"], np.zeros(image["shape"], image["dtype"]))
    interpreter.invoke()
    result = interpreter.get_tensor(scores["index"])

    assert result.shape == (1, 3)


def test_segment(tmp_path, monkeypatch):
    import tenrec

    monkeypatch.chdir(tmp_path)
    image = np.tri(32)

    labels = np.zeros(image.shape, int)
    labels[20:, 5], labels[5, 20:] = 1, 2
    classifier = tenrec.segment.train(image, labels)
    segmentation = classifier.apply(image)
    classifier.save("cells.json")

    assert (segmentation[25, 3], segmentation[3, 25]) == (1, 2)
