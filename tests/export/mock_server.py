"""A mock of TF-Serving: the real protos and a Session, with the rules that the real server enforces."""

import json
import math
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2, prediction_service_pb2_grpc

HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


def create_other_instance(dtype, instance):
    if np.ndim(instance) or tf.as_dtype(dtype).is_integer:
        return instance
    return b"Another caller. " * 40 if dtype == tf.string.as_datatype_enum else -1.0


class RequestError(Exception):
    """A failed request. The arguments are the name of a gRPC status and a message."""


class MockServer(prediction_service_pb2_grpc.PredictionServiceServicer):
    """Serves `models`, which has a `SessionModel` by name and version. Tests may change what `reset` sets."""

    def __init__(self, models, max_batch_size, labels):
        self.max_batch_size = max_batch_size
        self.shipped_labels = dict(labels)
        self.lock = threading.Lock()
        self.running_count = 0
        self.reset()
        self.models = models
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Handler,), {"mock_server": self}))
        threading.Thread(target=self.http.serve_forever, daemon=True).start()
        self.grpc = grpc.server(ThreadPoolExecutor(16))
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, self.grpc)
        self.ports = {"http": self.http.server_port, "grpc": self.grpc.add_insecure_port("127.0.0.1:0")}
        self.grpc.start()

    def reset(self):
        self.labels = dict(self.shipped_labels)
        # The server's --rest_api_timeout_in_ms, in seconds.
        self.rest_timeout = 30
        self.grpc_max_threads = 16
        # Status names, or seconds to stall, for the next predictions.
        self.faults = []
        # The bytes of text in each prediction request.
        self.request_sizes = []
        self.max_running_count = 0

    def stop(self):
        self.http.shutdown()
        self.http.server_close()
        self.grpc.stop(0)

    def resolve_version(self, name, version, label):
        versions = self.models.get(name, {})
        if label:
            if not versions or label not in self.labels:
                raise RequestError("INVALID_ARGUMENT", f"Unrecognized servable version label: {label}")
            version = self.labels[label]
        if not versions or (version and version not in versions):
            raise RequestError("NOT_FOUND", f"Servable not found for request: {name}")
        return version or max(versions)

    def _simulate_faults(self, inputs, timeout):
        size = sum(len(value) for values in inputs.values() for value in values if isinstance(value, str | bytes))
        with self.lock:
            self.request_sizes.append(size)
            fault = self.faults.pop(0) if self.faults else 0
            if isinstance(fault, str):
                raise RequestError(fault, "a planned fault")
            self.running_count += 1
            self.max_running_count = max(self.max_running_count, self.running_count)
        time.sleep(min(fault, timeout))
        with self.lock:
            self.running_count -= 1
        if fault > timeout:
            raise RequestError("DEADLINE_EXCEEDED", "Timed out waiting for notification")

    def predict(self, name, version, signature, inputs, timeout):
        self._simulate_faults(inputs, timeout)
        model = self.models[name][version]
        expected_inputs = model.meta_graph.signature_def[signature].inputs
        if set(inputs) != set(expected_inputs):
            raise RequestError("INVALID_ARGUMENT", "input size does not match signature")
        for key, values in inputs.items():
            is_string = expected_inputs[key].dtype == tf.string.as_datatype_enum
            value_types = (str, bytes) if is_string else (int, float)
            if not all(isinstance(value, value_types) for value in np.array(values, object).flat):
                raise RequestError("INVALID_ARGUMENT", f"JSON Value is not of expected type for input {key}")
        row_counts = {len(values) for values in inputs.values()}
        if len(row_counts) != 1 or not 0 < min(row_counts) <= self.max_batch_size:
            raise RequestError("INVALID_ARGUMENT", f"Task size {row_counts} is larger than maximum input batch size")
        # Batching merges callers, so another caller's instance is scored too and its outputs are dropped.
        merged = {
            key: [
                *values,
                create_other_instance(expected_inputs[key].dtype, values[0]),
            ]
            for key, values in inputs.items()
        }
        outputs = model.run(merged, signature)
        assert all(len(values) == min(row_counts) + 1 for values in outputs.values()), (
            "outputs must have the batch dimension"
        )
        return {key: values[:-1] for key, values in outputs.items()}

    def _resolve_spec(self, spec):
        return self.resolve_version(spec.name, spec.version.value, spec.version_label)

    def Predict(self, request, context):  # noqa: N802
        spec = request.model_spec
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        try:
            if self.running_count >= self.grpc_max_threads:
                raise RequestError("RESOURCE_EXHAUSTED", "Server Threadpool Exhausted")
            version = self._resolve_spec(spec)
            signature = spec.signature_name or "serving_default"
            expected_inputs = self.models[spec.name][version].meta_graph.signature_def[signature].inputs
            if any(
                name in expected_inputs and tensor.dtype != expected_inputs[name].dtype
                for name, tensor in request.inputs.items()
            ):
                raise RequestError("INVALID_ARGUMENT", "Expects arg to be of another type than is provided")
            outputs = self.predict(spec.name, version, signature, inputs, context.time_remaining() or math.inf)
        except RequestError as error:
            context.abort(grpc.StatusCode[error.args[0]], error.args[1])
        return predict_pb2.PredictResponse(
            outputs={name: tf.make_tensor_proto(values) for name, values in outputs.items()}
        )

    def GetModelMetadata(self, request, context):  # noqa: N802
        try:
            version = self._resolve_spec(request.model_spec)
        except RequestError as error:
            context.abort(grpc.StatusCode[error.args[0]], error.args[1])
        return get_model_metadata_pb2.GetModelMetadataResponse(model_spec={"version": {"value": version}})


class Handler(BaseHTTPRequestHandler):
    """The REST API of a `MockServer`."""

    mock_server = None

    def build_response(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name, version, label = re.match(r"/v1/models/([^/:]+)(?:/versions/(\d+)|/labels/([^/:]+))?", self.path).groups()
        version = self.mock_server.resolve_version(name, int(version or 0), label)
        if self.path.endswith("/metadata"):
            return {"model_spec": {"name": name, "signature_name": "", "version": str(version)}}
        request = json.loads(body)
        instances = request.get("instances")
        inputs = (
            {key: [instance.get(key) for instance in instances] for key in instances[0]}
            if instances
            else request["inputs"]
        )
        outputs = self.mock_server.predict(
            name, version, request.get("signature_name", "serving_default"), inputs, self.mock_server.rest_timeout
        )
        outputs = {key: values.tolist() for key, values in outputs.items()}
        if instances:
            return {
                "predictions": [
                    dict(zip(outputs, values, strict=True)) for values in zip(*outputs.values(), strict=True)
                ]
            }
        return {"outputs": outputs if len(outputs) > 1 else outputs.popitem()[1]}

    def do_POST(self):
        try:
            status = 200
            response = self.build_response()
        except RequestError as error:
            status = HTTP_STATUS[error.args[0]]
            response = {"error": error.args[1]}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(response, default=bytes.decode).encode())

    do_GET = do_POST  # noqa: N815

    def log_message(self, *arguments):
        pass
