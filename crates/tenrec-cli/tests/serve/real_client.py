"""`real_client.py TENREC`: TensorFlow Serving's own client, and a model that TensorFlow saves."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_log_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

X = np.array([[1, 2], [3, 4]], np.float32)


def parsed(records):
    return tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"]


def predict_request():
    request = predict_pb2.PredictRequest(model_spec={"name": "m"})
    request.inputs["x"].CopyFrom(tf.make_tensor_proto(X))
    return request


def save(folder):
    model = tf.Module()
    model.w = tf.Variable(2.0)

    def predict(x):
        y = x * model.w
        return {name: tf.cast(y, name) for name in ["float32", "float16", "int8", "int64", "bool"]}

    def classify(inputs):
        return {"scores": parsed(inputs), "classes": tf.fill([tf.size(inputs), 1], "a")}

    def regress(inputs):
        return {"outputs": parsed(inputs) * model.w}

    records = [tf.TensorSpec([None], tf.string)]
    signatures = {
        "serving_default": tf.function(predict, input_signature=[tf.TensorSpec([None, 2])]),
        "classify": tf.function(classify, input_signature=records),
        "regress": tf.function(regress, input_signature=records),
    }
    tf.saved_model.save(model, str(folder), signatures)
    (folder / "assets.extra").mkdir()
    log = prediction_log_pb2.PredictionLog(predict_log={"request": predict_request()})
    with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as file:
        file.write(log.SerializeToString())


def check_predictions(stub):
    for compression in [grpc.Compression.NoCompression, grpc.Compression.Gzip]:
        request = predict_request()
        request.inputs["x"].CopyFrom(tf.make_tensor_proto(np.tile(X, [100, 1])))
        reply = stub.Predict(request, 30, compression=compression)
        assert reply.outputs["float32"].float_val[:4] == [2, 4, 6, 8] and len(reply.outputs) == 5
        for name, tensor in reply.outputs.items():
            assert np.array_equal(tf.make_ndarray(tensor)[:2], (2 * X).astype(name))

    example = {"features": {"feature": {"x": {"float_list": {"value": [1.5]}}}}}
    examples = {"example_list": {"examples": [example]}}
    specs = {name: {"name": "m", "signature_name": name} for name in ["classify", "regress"]}
    request = classification_pb2.ClassificationRequest(model_spec=specs["classify"], input=examples)
    classes = stub.Classify(request, 30).result
    assert classes.classifications[0].classes[0] == classification_pb2.Class(label="a", score=1.5)
    request = regression_pb2.RegressionRequest(model_spec=specs["regress"], input=examples)
    numbers = stub.Regress(request, 30).result
    assert numbers.regressions[0].value == 3
    tasks = [{"model_spec": s, "method_name": f"tensorflow/serving/{n}"} for n, s in specs.items()]
    both = stub.MultiInference(inference_pb2.MultiInferenceRequest(tasks=tasks, input=examples), 30)
    assert both.results[0].classification_result == classes
    assert both.results[1].regression_result == numbers

    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": "m"}, metadata_field=["signature_def"]
    )
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert stub.GetModelMetadata(request, 30).metadata["signature_def"].Unpack(signatures)
    assert signatures.signature_def["serving_default"].inputs["x"].tensor_shape.dim[1].size == 2


def check_models(stub, predictions, base):
    model = {"name": "m", "base_path": base, "version_labels": {"stable": 7}}
    model["model_version_policy"] = {"specific": {"versions": [7]}}
    config = {"model_config_list": {"config": [model]}}
    request = model_management_pb2.ReloadConfigRequest(config=config)
    assert stub.HandleReloadConfigRequest(request, 30).status.error_code == 0
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "m"})
    [status] = stub.GetModelStatus(request, 30).model_version_status
    assert (status.version, status.state) == (7, status.AVAILABLE)
    request = predict_request()
    request.model_spec.version_label = "stable"
    assert predictions.Predict(request, 30).model_spec.version.value == 7
    request.model_spec.version.value = 0
    assert predictions.Predict.future(request, 30).code() == grpc.StatusCode.NOT_FOUND


with tempfile.TemporaryDirectory() as base:
    save(Path(base, "7"))
    flags = ["--json", "--port=auto", "--model_name=m", f"--model_base_path={base}"]
    flags += ["--enable_batching", "--allow_config_reload", f"--grpc_socket_path={base}/socket"]
    server = subprocess.Popen([sys.argv[1], "serve", *flags], stderr=subprocess.PIPE)
    try:
        address = next(json.loads(line)["grpc"] for line in server.stderr if b'"grpc"' in line)
        for target in [f"unix:{base}/socket", address]:
            options = [("grpc.enable_http_proxy", 0)]
            if target != address:
                options.append(("grpc.default_authority", "localhost"))
            channel = grpc.insecure_channel(target, options)
            predictions = prediction_service_pb2_grpc.PredictionServiceStub(channel)
            check_predictions(predictions)
        check_models(model_service_pb2_grpc.ModelServiceStub(channel), predictions, base)
        method = "/grpc.health.v1.Health/Watch"
        health = channel.unary_stream(method)(b"", timeout=30)
        assert next(health) == b"\x08\x01"
        server.terminate()
        assert list(health) == [b"\x08\x02"] and server.wait(30) == 0
    finally:
        server.kill()
print("ok")
