"""The description that an export contains, and example inputs for warm-up and verification."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from textrisk_tf.layers.base import Shape
from textrisk_tf.models import RiskModel
from textrisk_tf.models.metadata import ScoringMetadata
from textrisk_tf.models.risk_model import EXPLAIN_OUTPUTS, FORMAT_VERSION, SCORE_OUTPUTS
from textrisk_tf.randomness import create_generator
from textrisk_tf.schema import Date
from textrisk_tf.schema.date_parser import format_iso_dates
from textrisk_tf.schema.model_schema import Schema

OUTPUT_DESCRIPTIONS = {
    "lambda": "[batch, targets] float32: the expected value, or each class's probability; NaN where valid is false",
    "valid": "[batch] bool: false for a row that cannot be scored",
    "out_of_distribution": "[batch] bool: true for a scored row whose text or covariates are unlike training's",
    "tokens": '[batch, T] string: the tokens in order, padded with ""',
    "sentence_index": "[batch, T] int32: each token's sentence, padded with -1",
    "word_attention": "[batch, T] float32: sums to 1 within a sentence, 0 on padding",
    "sentence_attention": "[batch, S] float32: sums to 1 (0 for an empty text), 0 on padding",
    "reason_kind": '[batch, targets, R] string: base, covariate, term, other, offset or exposure; "" in unused slots',
    "reason_name": "[batch, targets, R] string: the column or the word",
    "reason_factor": "[batch, targets, R] float64: these multiply to lambda (binomial: its odds; gaussian: they add; "
    "classes: one target, the odds of the class that the base names)",
}
_ROLES_BY_KIND = {"date": "covariate, an ISO date such as 2024-01-31", "duration": "covariate, in days"}
_EXAMPLE_TEXT = "This is a made-up text, with 2 numbers and 1,250.50 more. It has a second sentence."


def describe_model(model: RiskModel) -> dict[str, Any]:
    """Return the result of `build_description` for an estimator's or a builder's model."""
    return build_description(
        model.schema,
        model.compute_fingerprint(),
        model.scoring_metadata,
        {"serving_default": model.all_outputs, "score": SCORE_OUTPUTS, "explain": EXPLAIN_OUTPUTS},
        {name: OUTPUT_DESCRIPTIONS[name] for name in model.all_outputs + EXPLAIN_OUTPUTS},
        row_shapes={},
    )


def build_description(
    schema: Schema,
    fingerprint: str | None,
    metadata: ScoringMetadata,
    signatures: Mapping[str, tuple[str, ...]],
    output_descriptions: Mapping[str, str],
    row_shapes: Mapping[str, Shape],
) -> dict[str, Any]:
    """Return the documentation of the inputs and outputs, and the schema and metadata that the client needs.

    `signatures` has the output names of each signature that predicts. `row_shapes` has the shape of one row of each
    input that is not `[batch]`.
    """
    roles = dict.fromkeys(schema.input_dtypes, "covariate")
    roles |= {str(schema.exposure): "exposure", str(schema.offset): "offset"}
    roles |= dict.fromkeys(schema.text_keys.values(), "text split by spaCy" if schema.segmented else "text")
    roles |= {column.name: _ROLES_BY_KIND[column.kind] for column in schema.numeric if column.kind in _ROLES_BY_KIND}
    roles |= dict.fromkeys(row_shapes, "tensor")
    return {
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprint,
        "inputs": [
            {"name": name, "column": key, "type": schema.input_dtypes[key], "role": roles[key]}
            | ({"shape": [None, *row_shapes[key]]} if key in row_shapes else {})
            for key, name in schema.signature_names.items()
        ],
        "targets": [
            {"name": name, "family": family} for name, family in zip(schema.targets, schema.families, strict=True)
        ],
        "outputs": dict(output_descriptions),
        "signatures": {**signatures, "describe": ["description"]},
        "schema": schema.to_dict(),
        "card": metadata,
    }


def generate_example_inputs(schema: Schema, row_count: int, words: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """Return synthetic inputs, whose texts include a random sample of `words`.

    The second row has missing values. The third is invalid if the schema has an offset or an exposure.
    """
    generator = create_generator("made-up rows")

    def sample_words() -> str:
        return " ".join(words[index] for index in generator.integers(len(words), size=30)) if words else ""

    columns: dict[str, np.ndarray] = {}
    for key in schema.text_keys.values():
        columns[key] = np.array([f"{_EXAMPLE_TEXT} {sample_words()}" for _ in range(row_count)], object)
    for categorical in schema.categorical:
        columns[categorical.name] = np.array(generator.choice(categorical.levels or [""], row_count), object)
    for numeric in schema.numeric:
        low, high = numeric.bounds or (numeric.mean, numeric.mean + numeric.scale)
        values = generator.uniform(low, high, row_count)
        columns[numeric.name] = format_iso_dates(values) if isinstance(numeric, Date) else values.astype(numeric.dtype)
    for values in columns.values():
        if values.dtype.kind in "Of":
            values[1:2] = "" if values.dtype == object else np.nan
    for name in filter(None, (schema.offset, schema.exposure)):
        columns[name] = generator.uniform(0.5, 1.5, row_count).astype(schema.input_dtypes[name])
        if columns[name].dtype.kind == "f":
            columns[name][2:3] = np.nan
    return columns
