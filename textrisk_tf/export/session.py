"""Local execution of an exported model, as TF-Serving runs it."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from textrisk_tf.atomic_io import PathLike
from textrisk_tf.errors import InputError, require_choice


class SessionModel:
    """One exported version, loaded into a `tf.compat.v1.Session`, which is how TF-Serving runs it.

    Args:
        folder: The version's directory, such as `models/claims/1`.
    """

    def __init__(self, folder: PathLike) -> None:
        if not tf.saved_model.contains_saved_model(str(folder)):
            raise InputError(
                f"There is no saved_model.pb in '{folder}'. Pass the directory of one version, such as "
                "models/claims/1, which export returns."
            )
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        self.session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with self.session.graph.as_default():
            # The same as tf.compat.v1.saved_model.load, without its notice that version 2 exists.
            self.meta_graph = SavedModelLoader(str(folder)).load(self.session, ["serve"])

    def run(self, inputs: Mapping[str, Any], signature: str = "serving_default") -> dict[str, np.ndarray]:
        """Run one batch through a signature.

        Args:
            inputs: An array for each of the signature's inputs, by name.
            signature: "serving_default", "score", "explain" or "describe".

        Returns:
            The signature's outputs by name.
        """
        signatures = self.meta_graph.signature_def
        # Indexing a protobuf map with an unknown key would insert an empty signature.
        require_choice("signature", signature, sorted(signatures.keys() - {"__saved_model_init_op"}))
        definition = signatures[signature]
        if missing_names := sorted(name for name in definition.inputs if name not in inputs):
            raise InputError(
                f"inputs lacks {missing_names}. The signature '{signature}' takes {sorted(definition.inputs)}."
            )
        feeds = {tensor.name: inputs[name] for name, tensor in definition.inputs.items()}
        return self.session.run({name: tensor.name for name, tensor in definition.outputs.items()}, feeds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.session.close()
