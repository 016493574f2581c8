"""SavedModels for TF-Serving, and a client for it."""

from textrisk_tf.export.client import ServingClient
from textrisk_tf.export.saved_model import ExportError, export_model
from textrisk_tf.export.session import SessionModel
from textrisk_tf.export.transports import ServingError

__all__ = ["ExportError", "ServingClient", "ServingError", "SessionModel", "export_model"]
