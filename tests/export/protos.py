"""The server's config messages. tensorflow-serving-api ships only the first; the others are declared here."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, wrappers_pb2
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tests.support import PROJECT_ROOT

_BATCHING_FIELDS = ("max_batch_size", "batch_timeout_micros", "max_enqueued_batches", "num_batch_threads")
_MESSAGES = {
    "BatchingParameters": {name: {"type_name": ".google.protobuf.Int64Value"} for name in _BATCHING_FIELDS},
    "PrometheusConfig": {"enable": {"type": "TYPE_BOOL"}, "path": {"type": "TYPE_STRING"}},
    "MonitoringConfig": {"prometheus_config": {"type_name": ".declared.PrometheusConfig"}},
}
_FILE = descriptor_pb2.FileDescriptorProto(
    name="declared.proto",
    package="declared",
    syntax="proto3",
    dependency=[wrappers_pb2.DESCRIPTOR.name],
    message_type=[
        {
            "name": message,
            "field": [
                {"name": name, "number": number} | field_type
                for number, (name, field_type) in enumerate(fields.items(), 1)
            ],
        }
        for message, fields in _MESSAGES.items()
    ],
)
_DESCRIPTORS = descriptor_pool.Default().AddSerializedFile(_FILE.SerializeToString()).message_types_by_name
_CLASSES = {
    "models": ModelServerConfig,
    "batching": message_factory.GetMessageClass(_DESCRIPTORS["BatchingParameters"]),
    "monitoring": message_factory.GetMessageClass(_DESCRIPTORS["MonitoringConfig"]),
}


def read_shipped_config(name):
    """Parse `serving/<name>.config` into its message class."""
    return text_format.Parse((PROJECT_ROOT / "serving" / f"{name}.config").read_text(), _CLASSES[name]())
