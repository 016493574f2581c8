"""TF-Serving's REST and gRPC protocols."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import requests
import tensorflow as tf

from textrisk_tf.errors import InputError, TextRiskError

_ADDRESS_PATTERN = re.compile(
    r"(?P<scheme>https?|grpcs?)://(?P<host>[^/\s]+)(?:(?P<prefix>/\S*?)??/v1/models)?/(?P<name>[\w.-]+)"
    r"(?:/versions/(?P<version>\d+)|/labels/(?P<label>[^/:?#\s]+))?/?"
)
# HTTP and gRPC status codes.
_TIMEOUT_STATUSES = {408, 504, "DEADLINE_EXCEEDED"}
_UNAVAILABLE_STATUSES = {429, 502, 503, "RESOURCE_EXHAUSTED", "UNAVAILABLE"}


class ServingError(TextRiskError):
    """A request failed. `passing` is true if the failure is transient, so that a retry may succeed."""

    def __init__(self, message: str, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing


class ServingTimeoutError(ServingError):
    """A request timed out in the client or the server. It may have been too large."""


class UnknownLabelError(ServingError):
    """The server's config has no such label for the model."""


def _build_error(status: int | str, message: str) -> ServingError:
    if status in _TIMEOUT_STATUSES:
        return ServingTimeoutError(message, passing=True)
    # The server has no dedicated status code for this error.
    if "Unrecognized servable version label" in message:
        return UnknownLabelError(message)
    return ServingError(message, status in _UNAVAILABLE_STATUSES)


@dataclass(frozen=True)
class Address:
    """A model's address on a server, with an optional version or label."""

    scheme: str
    host: str
    prefix: str | None
    name: str
    version: str | None
    label: str | None

    @classmethod
    def parse(cls, address: str) -> "Address":
        """Parse a REST or gRPC URL."""
        match = _ADDRESS_PATTERN.fullmatch(address)
        if match is None:
            raise InputError(
                "A server's address looks like http://localhost:8501/v1/models/claims or grpc://localhost:8500/claims, "
                "and may end in /versions/2 or /labels/stable."
            )
        return cls(**match.groupdict())

    def to_model_spec(self, version: int | None = None) -> dict[str, Any]:
        """Return the fields of a gRPC `ModelSpec`. `version` overrides the version or label of the address."""
        selected_version = self.version if version is None else version
        if selected_version is not None:
            return {"name": self.name, "version": {"value": int(selected_version)}}
        return {"name": self.name} | ({"version_label": self.label} if self.label else {})


def build_predict_request(
    inputs: dict[str, np.ndarray], signature: str, model_spec: dict[str, Any] | None = None
) -> Any:
    """Return a `PredictRequest` message for `signature`."""
    from tensorflow_serving.apis.predict_pb2 import PredictRequest

    request = PredictRequest(model_spec=(model_spec or {}) | {"signature_name": signature})
    for name, values in inputs.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
    return request


class RestTransport:
    """Sends requests to TF-Serving's REST API."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.timeout = timeout
        self.url = f"{address.scheme}://{address.host}{address.prefix or ''}/v1/models/{address.name}"
        self.session = requests.Session()

    def fetch_version(self, address: Address) -> int:
        """Return the version to which the server resolves `address`."""
        version_path = ""
        if address.version:
            version_path = f"/versions/{address.version}"
        elif address.label:
            version_path = f"/labels/{address.label}"
        return int(self._send_request("GET", f"{self.url}{version_path}/metadata", "model_spec")["version"])

    def predict(self, inputs: dict[str, np.ndarray], signature: str, version: int) -> dict[str, np.ndarray]:
        """Run one batch through `signature`, and return its outputs by name."""
        # The server takes a bare NaN, which `json` writes, and not null.
        body = json.dumps(
            {"signature_name": signature, "inputs": {name: values.tolist() for name, values in inputs.items()}},
            default=lambda encoded_text: encoded_text.decode("utf-8", "replace"),
        )
        outputs = self._send_request("POST", f"{self.url}/versions/{version}:predict", "outputs", body)
        # The server omits the name of a single output. Only `describe` has a single output.
        outputs_by_name = outputs if isinstance(outputs, dict) else {"description": outputs}
        return {
            name: np.array(values, "float32" if name == "lambda" else None) for name, values in outputs_by_name.items()
        }

    def _send_request(self, method: str, url: str, field: str, body: str | None = None) -> Any:
        try:
            # A redirect would send claim text somewhere that the user did not name.
            response = self.session.request(method, url, data=body, timeout=self.timeout, allow_redirects=False)
        except requests.ReadTimeout as error:
            raise ServingTimeoutError(f"The server did not answer within {self.timeout:g} s.", passing=True) from error
        except requests.RequestException as error:
            raise ServingError(f"The server cannot be reached ({type(error).__name__}).", passing=True) from error
        try:
            payload = dict(json.loads(response.content))
        except (ValueError, TypeError):
            payload = {}
        if response.status_code != 200 or field not in payload:
            message = payload.get("error", "it is not an answer of TF-Serving's REST port")
            raise _build_error(response.status_code, f"The server answered {response.status_code}: {message}")
        return payload[field]

    def close(self) -> None:
        """Close the connection."""
        self.session.close()


class GrpcTransport:
    """Sends requests to TF-Serving's gRPC API."""

    def __init__(self, address: Address, timeout: float) -> None:
        import grpc
        from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

        self.address = address
        self.timeout = timeout
        options = [("grpc.max_receive_message_length", -1)]
        if address.scheme == "grpcs":
            self.channel = grpc.secure_channel(address.host, grpc.ssl_channel_credentials(), options)
        else:
            self.channel = grpc.insecure_channel(address.host, options)
        self.stub = PredictionServiceStub(self.channel)

    def fetch_version(self, address: Address) -> int:
        """Return the version to which the server resolves `address`."""
        from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest

        request = GetModelMetadataRequest(model_spec=address.to_model_spec(), metadata_field=["signature_def"])
        return int(self._send_request(self.stub.GetModelMetadata, request).model_spec.version.value)

    def predict(self, inputs: dict[str, np.ndarray], signature: str, version: int) -> dict[str, np.ndarray]:
        """Run one batch through `signature`, and return its outputs by name."""
        response = self._send_request(
            self.stub.Predict, build_predict_request(inputs, signature, self.address.to_model_spec(version))
        )
        return {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}

    def _send_request(self, method: Any, request: Any) -> Any:
        import grpc

        try:
            return method(request, timeout=self.timeout)
        except grpc.RpcError as error:
            code = error.code().name
            raise _build_error(code, f"The gRPC call ended in {code}: {error.details()}") from error

    def close(self) -> None:
        """Close the connection."""
        self.channel.close()
