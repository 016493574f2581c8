"""The client that scores tables on TF-Serving."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from textrisk_tf.batching import concatenate_batches
from textrisk_tf.errors import InputError, require_choice, require_non_negative, require_positive
from textrisk_tf.export.dispatch import call_with_retries, iter_sized_batches, send_batches
from textrisk_tf.export.export_metadata import generate_example_inputs
from textrisk_tf.export.input_arrays import convert_input_arrays
from textrisk_tf.export.padding import concatenate_padded
from textrisk_tf.export.transports import Address, GrpcTransport, RestTransport, UnknownLabelError
from textrisk_tf.inference.scorer import Scorer
from textrisk_tf.migration_hook import migrate_config
from textrisk_tf.models.metadata import ScoringMetadata
from textrisk_tf.models.reasons import SERVED_REASON_COUNT
from textrisk_tf.models.risk_model import validate_format_version
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.table_parser import format_date_inputs

# A few seconds of a core's work for BERT-base, so that several requests at once end within the server's 30 s.
_MAX_REQUEST_CHARACTERS = 20_000


class ServingClient:
    """Scores a frame on TF-Serving, with the same result as the fitted estimator's `predict_table`.

    Each table is scored by the version that the address names when it starts, so a rollout or a rollback reaches a
    running client, and never mixes two models in one table.

    Args:
        address: http://host:8501/v1/models/NAME or grpc://host:8500/NAME (https and grpcs for TLS), optionally
            ending in /versions/N or /labels/LABEL. Without either it means the label "stable", or the newest
            version if the server has no such label.
        batch_size: The maximum number of rows in a request; at most the server's `max_batch_size`. Long texts
            reduce it.
        timeout: Seconds to wait for each request. One that takes too long is split in two.
        retries: How often to repeat a request while the server is unavailable or busy, or a single row times out.
        concurrency: The maximum number of concurrent requests.
    """

    def __init__(
        self, address: str, batch_size: int = 64, timeout: float = 60.0, retries: int = 3, concurrency: int = 4
    ) -> None:
        require_positive(batch_size=batch_size, timeout=timeout, concurrency=concurrency)
        require_non_negative(retries=retries)
        self.address = Address.parse(address)
        self.batch_size = batch_size
        self.retries = retries
        self.concurrency = concurrency
        transport_class = GrpcTransport if self.address.scheme.startswith("grpc") else RestTransport
        self.transport = transport_class(self.address, timeout)
        self._load_version(self._resolve_version())

    @property
    def scorer_(self) -> Scorer:
        """A scorer that stays with the version that the address names now."""
        version = self._resolve_version()
        return self._scorer if version == self.version else self._load_version(version)[0]

    @property
    def fingerprint_(self) -> str | None:
        """The fingerprint of the version that the address names now, or None if its export predates fingerprints."""
        return self.scorer_.get_fingerprint()

    def predict_table(
        self,
        X: Any,
        quantiles: Sequence[float] = (),
        exceed: Sequence[float] = (),
        reasons: int = 0,
        layers: Sequence[tuple[float, float]] = (),
        diagnostics: bool = False,
    ) -> pd.DataFrame:
        """Score a table on the server.

        Args:
            X: A table with the columns that the model reads.
            quantiles: As in the estimators' `predict_table`.
            exceed: As in the estimators' `predict_table`.
            reasons: As in the estimators' `predict_table`.
            layers: As in the estimators' `predict_table`.
            diagnostics: As in the estimators' `predict_table`.

        Returns:
            The frame that the fitted estimator's `predict_table` gives.
        """
        return self.scorer_.predict_table(X, quantiles, exceed, reasons, layers, diagnostics)

    def reasons(self, X: Any, top: int = 5) -> pd.DataFrame:
        """Ask the server why each row scores as it does.

        Args:
            X: A table with the columns that the model reads.
            top: How many covariates and terms to name, up to 10.

        Returns:
            The table that the fitted estimator's `reasons` gives.
        """
        return self.scorer_.compute_reasons(X, top)[0]

    def predict(self, inputs: Mapping[str, Any], signature: str = "serving_default") -> dict[str, np.ndarray]:
        """Send tensors to a signature as they are, without parsing them as a table.

        Args:
            inputs: An array for each of the Keras model's inputs, by key.
            signature: "serving_default", which includes attention, "score" or "explain".

        Returns:
            The signature's outputs by name, padded to the same width for all rows.
        """
        version = self._resolve_version()
        description = self._description if version == self.version else self._load_version(version)[1]
        require_choice("signature", signature, [name for name in description["signatures"] if name != "describe"])
        responses = self._send_inputs(description, version, signature, inputs)
        return {
            name: concatenate_padded([response[name] for response in responses])
            for name in description["signatures"][signature]
        }

    def close(self) -> None:
        """Close the connection. A `with` block does so at its end."""
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _resolve_version(self) -> int:
        """Return the version that the address currently refers to."""

        def fetch_version(address: Address) -> int:
            return call_with_retries(partial(self.transport.fetch_version, address), self.retries)

        if not (self.address.version or self.address.label):
            # Without a label, the server would answer with its newest version.
            with suppress(UnknownLabelError):
                return fetch_version(replace(self.address, label="stable"))
        return fetch_version(self.address)

    def _load_version(self, version: int) -> tuple[Scorer, dict[str, Any]]:
        """Make `version` the current one, and return its scorer and its description."""
        fetch_description = partial(self.transport.predict, {"request": np.array([""], object)}, "describe", version)
        description = json.loads(call_with_retries(fetch_description, self.retries)["description"][0])
        validate_format_version(description["format_version"])
        schema = Schema.from_dict(description["schema"])
        metadata_class, fields = migrate_config(ScoringMetadata, description["card"])
        compute = partial(self._compute_outputs, schema, version, description)
        scorer = Scorer(schema, metadata_class(**fields), compute, partial(description.get, "fingerprint"))
        self._scorer = scorer
        self._description = description
        self.schema_ = schema
        self.version = version
        return scorer, description

    def _compute_outputs(
        self,
        schema: Schema,
        version: int,
        description: dict[str, Any],
        inputs: dict[str, np.ndarray],
        reason_count: int,
    ) -> dict[str, np.ndarray]:
        signature = "explain" if reason_count else "score"
        if signature not in description["signatures"]:
            raise InputError(
                "The version on the server gives no reasons. Export the model again, unless it is a functional model "
                "of your own, which has none."
            )
        for entry in description["inputs"]:
            if "shape" in entry:
                raise InputError(
                    f"The model's input '{entry['column']}' has the shape {entry['shape']}, which a table's column "
                    "cannot supply. Pass arrays to ServingClient.predict."
                )
        if reason_count > SERVED_REASON_COUNT:
            raise InputError(
                f"A server gives at most {SERVED_REASON_COUNT} reasons, not {reason_count}. Score locally for more."
            )
        row_count = len(next(iter(inputs.values())))
        if not row_count:
            # The server rejects an empty request, so one example row supplies the shapes and dtypes.
            example_inputs = generate_example_inputs(schema, 1)
            outputs = self._compute_outputs(schema, version, description, example_inputs, reason_count)
            return {name: values[:0] for name, values in outputs.items()}
        responses = self._send_inputs(description, version, signature, format_date_inputs(inputs, schema))
        return {
            name: concatenate_batches(response[name] for response in responses)
            for name in description["signatures"][signature]
        }

    def _send_inputs(
        self, description: dict[str, Any], version: int, signature: str, inputs: Mapping[str, Any]
    ) -> list[dict[str, np.ndarray]]:
        """Send `inputs` in batches, and return the responses in row order."""
        arrays = convert_input_arrays(inputs, description["inputs"])
        columns = {entry["name"]: arrays[entry["column"]] for entry in description["inputs"]}
        row_count = len(next(iter(columns.values())))

        def send_batch(row_slice: slice) -> dict[str, np.ndarray]:
            batch = {name: values[row_slice] for name, values in columns.items()}
            return self.transport.predict(batch, signature, version)

        string_columns = [values for values in columns.values() if values.dtype == object]
        string_lengths = [np.fromiter(map(len, values.flat), int).reshape(row_count, -1) for values in string_columns]
        row_sizes = sum((lengths.sum(axis=1) for lengths in string_lengths), np.ones(row_count, int))
        batches = iter_sized_batches(row_sizes, _MAX_REQUEST_CHARACTERS, self.batch_size)
        return send_batches(send_batch, batches, row_sizes, self.concurrency, self.retries)
