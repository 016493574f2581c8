"""Scoring of tables, with the same code for a local model and for a server."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.distributions.predictive import PredictiveDistribution, RowPredictions, read_predictive
from textrisk_tf.errors import DataWarning, InputError, require_positive
from textrisk_tf.families import get_family
from textrisk_tf.inference.reason_tables import MAX_REASONS, ReasonArrays
from textrisk_tf.inference.scoring_counts import ScoringCounts
from textrisk_tf.models.metadata import OPTIONAL_ROLES, ScoringMetadata
from textrisk_tf.schema.bounds_parser import parse_coverage
from textrisk_tf.schema.format_inference import ColumnParser
from textrisk_tf.schema.frames import as_frame, find_header, get_column
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.number_parser import NumberParser
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.table_parser import TableParser, to_model_inputs

type ComputeFunction = Callable[[dict[str, np.ndarray], int], dict[str, np.ndarray]]


class Scorer:
    """Parses a table, scores it, and counts its missing, unseen and out-of-range values.

    Args:
        schema: The model's schema.
        metadata: The metadata that scoring needs.
        compute: A function from the result of `to_model_inputs` and a reason count to the outputs `lambda`, `valid`
            and, unless it is an older export, `out_of_distribution`. If the count is positive, the outputs also
            include at least that many reasons.
        get_fingerprint: A function that returns the model's fingerprint, or None for an older export.
    """

    def __init__(
        self,
        schema: Schema,
        metadata: ScoringMetadata,
        compute: ComputeFunction,
        get_fingerprint: Callable[[], str | None] = lambda: None,
    ) -> None:
        self.schema = schema
        self.metadata = metadata
        self.compute = compute
        self.get_fingerprint = get_fingerprint

    @property
    def parser_classes(self) -> dict[str, type[ColumnParser]]:
        """The parser of each column whose decimal mark or date order has to be inferred."""
        optional_names = filter(None, map(self.metadata["settings"].get, OPTIONAL_ROLES))
        parser_classes: dict[str, type[ColumnParser]] = dict.fromkeys(optional_names, NumberParser)
        return parser_classes | {name: quantity.parser_class for name, quantity in self.schema.quantities.items()}

    def compute_outputs(
        self, table: Any, counts: ScoringCounts | None = None, reason_count: int = 0
    ) -> dict[str, np.ndarray]:
        """Return the model's outputs. The table's counts are added to `counts`, or else reported in a warning."""
        frame, parser = self._prepare_table(table)
        return self._score_frame(frame, parser, counts, reason_count)

    def predict_means(self, table: Any) -> np.ndarray:
        """Return λ as float64 `[rows, targets]`."""
        frame, parser = self._prepare_table(table)
        return self._score_frame(frame, parser)["lambda"].astype("float64")

    def compute_reasons(self, table: Any, *reason_counts: int) -> list[pd.DataFrame]:
        """Score `table` once, and return a long table of reasons for each of `reason_counts`."""
        require_positive(top=min(reason_counts))
        frame, parser = self._prepare_table(table)
        outputs = self._score_frame(frame, parser, reason_count=max(reason_counts))
        return [
            self._select_reasons(outputs, reason_count).to_long_frame(self.schema.outcomes, bool(self.schema.label))
            for reason_count in reason_counts
        ]

    def get_predictive(self, target: str) -> PredictiveDistribution:
        """Return the predictive distribution of `target`, or raise an `InputError` if none was fitted."""
        stored_fields = self.metadata["targets"][target]["predictive"]
        if stored_fields is None:
            raise InputError(
                f"The model was fitted on too few rows to estimate the distribution of '{target}', or its weights "
                "were changed after the fit, or only Keras trained it. Fit it with an estimator, on more rows if they "
                "were few."
            )
        return read_predictive(stored_fields)

    def predict_table(
        self,
        table: Any,
        quantiles: Sequence[float] = (),
        exceed: Sequence[float] = (),
        reason_count: int = 0,
        layers: Sequence[tuple[float, float]] = (),
        diagnostics: bool = False,
        counts: ScoringCounts | None = None,
    ) -> pd.DataFrame:
        """Return `table` with the columns of `FittedModel.predict_table`. `counts` is as in `compute_outputs`."""
        schema = self.schema
        for name, values in {"quantiles": quantiles, "exceed": exceed, "layers": layers}.items():
            if not pd.api.types.is_list_like(values):
                raise InputError(f"{name} must be a list, even for one value, not {values!r}.")
        if not all(0 < level < 1 for level in quantiles):
            raise InputError("A quantile's level must lie between 0 and 1, such as 0.95.")
        if not all(np.shape(layer) == (2,) and -np.inf < layer[0] < layer[1] for layer in layers):
            raise InputError("A layer is a lower and a higher amount, such as (50000, 250000); the higher may be inf.")
        if schema.label and (len(quantiles) or len(exceed) or len(layers)):
            raise InputError("Classes have no quantiles, exceedances or layers. Their probabilities are always given.")
        frame, parser = self._prepare_table(table)
        outputs = self._score_frame(frame, parser, counts, reason_count)
        reasons = self._select_reasons(outputs, reason_count) if reason_count else None
        outcome_means = schema.split_by_outcome(outputs["lambda"].astype("float64"))
        new_columns: dict[str, Any] = {}
        for target_index, (target, means) in enumerate(zip(schema.outcomes, outcome_means, strict=True)):
            if schema.label:
                target_columns = self._compute_class_columns(means)
            else:
                target_columns = self._compute_amount_columns(frame, parser, target, means, quantiles, exceed, layers)
            new_columns |= {f"{target}_{suffix}": values for suffix, values in target_columns.items()}
            if reasons:
                new_columns |= reasons.to_wide_columns(target_index, target)
        if diagnostics:
            if "out_of_distribution" not in outputs:
                raise InputError(
                    "The version on the server gives no diagnostics. Export the model again, unless it is a functional "
                    "model of your own, which has none."
                )
            new_columns["out_of_distribution"] = outputs["out_of_distribution"]
        for name in new_columns:
            if name in frame.columns:
                raise InputError(f"The table already has a column '{name}'. Rename it, so that it is not overwritten.")
        scored_frame = pd.concat([frame, pd.DataFrame(new_columns, frame.index)], axis=1)
        scored_frame.attrs = frame.attrs
        return scored_frame

    def _prepare_table(self, table: Any) -> tuple[pd.DataFrame, TableParser]:
        frame = as_frame(table, self.schema.first_text)
        return frame, TableParser(ParseOptions.from_frame(frame), self.schema.spellings)

    def _score_frame(
        self, frame: pd.DataFrame, parser: TableParser, counts: ScoringCounts | None = None, reason_count: int = 0
    ) -> dict[str, np.ndarray]:
        if not 0 <= reason_count <= MAX_REASONS:
            raise InputError(f"The number of reasons must lie between 0 and {MAX_REASONS:,}, not {reason_count}.")
        columns = parser.parse_table(frame, self.schema)
        outputs = self.compute(to_model_inputs(columns, self.schema), reason_count)
        frame_counts = ScoringCounts.from_columns(
            columns, self.schema, outputs["valid"], outputs.get("out_of_distribution")
        )
        if counts is not None:
            counts += frame_counts
        elif messages := frame_counts.remarks():
            warnings.warn("; ".join(messages) + ".", DataWarning, stacklevel=4)
        return outputs

    def _select_reasons(self, outputs: dict[str, np.ndarray], reason_count: int) -> ReasonArrays:
        schema = self.schema
        is_additive = np.array([get_family(name).is_additive for name in schema.families[: len(schema.outcomes)]])
        scale_slot_count = sum(map(bool, (schema.loads, schema.offset, schema.exposure)))
        return ReasonArrays.from_outputs(outputs, reason_count, scale_slot_count, is_additive)

    def _compute_class_columns(self, probabilities: np.ndarray) -> dict[str, Any]:
        labels = self.metadata["classes"]["labels"]
        label_array = pd.array(labels, object if isinstance(labels[0], str) else None)
        predicted_indices = np.where(np.isnan(probabilities[:, 0]), -1, probabilities.argmax(axis=1))
        columns = {"pred": label_array.take(predicted_indices, allow_fill=True)}
        for class_name, class_probabilities in zip(self.schema.targets, probabilities.T, strict=True):
            columns[f"prob_{class_name}"] = class_probabilities
        return columns

    def _compute_amount_columns(
        self,
        frame: pd.DataFrame,
        parser: TableParser,
        target: str,
        means: np.ndarray,
        quantiles: Sequence[float],
        thresholds: Sequence[float],
        layers: Sequence[tuple[float, float]],
    ) -> dict[str, np.ndarray]:
        columns = {"pred": means}
        coverage = self._parse_coverage(frame, parser)
        if not (len(quantiles) or len(thresholds) or len(layers) or coverage):
            return columns
        predictive = self.get_predictive(target)
        predictions = self._build_row_predictions(frame, parser, means)
        for level in quantiles:
            columns[f"q{level:g}"] = predictive.quantile(level, predictions)
        for threshold in thresholds:
            columns[f"over_{threshold:.15g}"] = predictive.compute_exceedance(threshold, predictions)
        for low, high in layers:
            columns[f"layer_{low:.15g}_{high:.15g}"] = predictive.compute_layer_cost(low, high, predictions)
        if coverage:
            columns["payment"] = _compute_payments(predictive, predictions, *coverage)
        return {suffix: np.where(np.isnan(means), np.nan, values) for suffix, values in columns.items()}

    def _build_row_predictions(self, frame: pd.DataFrame, parser: TableParser, means: np.ndarray) -> RowPredictions:
        """Combine `means` with the exposures and weights. A missing weight is the mean training weight."""
        exposure_name = self.schema.exposure
        weight_name = self.metadata["settings"]["weight"]
        exposures = np.ones(len(frame))
        weights = np.full(len(frame), np.nan)
        if exposure_name:
            exposures = parser.parse_column(get_column(frame, exposure_name), exposure_name, self.schema)
        if weight_name and find_header(frame.columns, weight_name) is not None:
            weights = parser.parse_quantity(get_column(frame, weight_name), weight_name)
        return RowPredictions(
            means,
            np.where(np.isnan(means), 1.0, exposures),
            np.where(np.isfinite(weights), weights, self.metadata["mean_weight"]),
        )

    def _parse_coverage(self, frame: pd.DataFrame, parser: TableParser) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the deductibles and limits, or None if the fit used neither or `frame` lacks one that it used."""
        settings = self.metadata["settings"]
        names = [name for name in (settings["deductible"], settings["limit"]) if name]
        absent_names = [name for name in names if find_header(frame.columns, name) is None]
        if 0 < len(absent_names) < len(names):
            warnings.warn(f"Without the column '{absent_names[0]}', no payment is given.", DataWarning, stacklevel=5)
        if absent_names or not names:
            return None
        return parse_coverage(parser, frame, settings)


def _compute_payments(
    predictive: PredictiveDistribution, predictions: RowPredictions, deductibles: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Return the expected payments, with NaN where the deductible or the limit is invalid."""
    is_valid = np.isfinite(deductibles) & (deductibles >= 0) & (limits > deductibles)
    if not is_valid.all():
        message = "Rows with a negative deductible, or a limit that is not above it, get no payment."
        warnings.warn(message, DataWarning, stacklevel=5)
    distribution = predictive.build_distribution(predictions)
    payments = distribution.compute_expected_payment(
        np.where(is_valid, deductibles, 0.0), np.where(is_valid, limits, 0.0)
    )
    return np.where(is_valid, payments, np.nan)
