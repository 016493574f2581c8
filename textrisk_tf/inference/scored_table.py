"""A table together with a fitted model's predictions for it, for evaluation, monitoring and explanation."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from textrisk_tf.dataset.row_hashes import compute_multiset_hash, compute_row_hashes, unpack_hashes
from textrisk_tf.errors import InputError
from textrisk_tf.families.severity import Severity
from textrisk_tf.inference.fitted_model import FittedModel, as_fitted_model
from textrisk_tf.inference.scoring_counts import raise_for_unscored_rows
from textrisk_tf.layers.covariate_encoding import mask_impossible_values
from textrisk_tf.models.metadata import is_estimator_card
from textrisk_tf.schema.column_types import Date
from textrisk_tf.schema.frames import as_frame, find_header, get_column
from textrisk_tf.schema.grouping import encode_groups
from textrisk_tf.schema.outcome_parser import Outcomes, get_target_columns, parse_outcomes
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.string_conversion import to_strings
from textrisk_tf.schema.table_parser import TableParser, to_model_inputs
from textrisk_tf.serialization.column_profiles import map_to_training_quantiles

_UNSEEN_LEVEL = "\ufffd unseen"
_MIN_IN_SAMPLE_SHARE = 0.05


class ScoredTable:
    """A parsed table, whose outcomes and predictions are computed on first use and cached.

    Args:
        model: A fitted estimator, or a builder's model.
        table: A table with the columns that the model reads.
        y: The outcomes or their column names. By default they are the columns that the model was fitted on.
        sample_weight: A weight for each row, if the model has no weight column.
        group: The column of group ids. By default it is the one used in fitting, if the table has it.

    Attributes:
        has_training_record: Whether the card describes the training rows, which a builder's model's does not.
    """

    def __init__(
        self, model: FittedModel, table: Any, y: Any = None, sample_weight: Any = None, group: str | None = None
    ) -> None:
        self.model = model = as_fitted_model(model)
        self.has_training_record = is_estimator_card(model.card_)
        self.schema = model.schema_
        self.families = model.families_
        self.settings = model.card_["settings"]
        self.frame = as_frame(table, self.schema.first_text)
        if self.frame.empty:
            raise InputError("The table has no rows.")
        self.options = ParseOptions.from_frame(self.frame)
        self.parser = TableParser(self.options, self.schema.spellings)
        self.columns = self.parser.parse_table(self.frame, self.schema)
        self._y = y
        self._sample_weight = sample_weight
        self._group = group

    def __len__(self) -> int:
        return len(self.frame)

    def take_inputs(self, row_indices: np.ndarray) -> "ScoredTable":
        """Return the rows at `row_indices` with their groups and predictions. Their outcomes must not be used."""
        subset = copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(subset, name)
        subset.frame = self.frame.iloc[row_indices]
        subset.columns = {name: values[row_indices] for name, values in self.columns.items()}
        subset.groups = None if self.groups is None else self.groups[row_indices]
        subset.rates = self.rates[row_indices]
        return subset

    @cached_property
    def outcomes(self) -> Outcomes:
        """The parsed outcomes, weights, exposures, offsets and bounds."""
        y = list(self.schema.outcomes) if self._y is None else self._y
        if self._y is None and not self.has_training_record:
            for name in y:
                get_column(self.frame, name, ", which the model's Schema names as a target")
        targets = get_target_columns(self.frame, y, self.schema.outcomes)
        return parse_outcomes(
            self.parser, self.frame, self.schema, self.settings, self.columns, targets, self._sample_weight
        )

    @cached_property
    def null_intercepts(self) -> np.ndarray:
        """The null model's η, `[targets]`. Without a training record, it is fitted to this table's outcomes."""
        if self.has_training_record:
            return np.array([self.model.card_["targets"][name]["null_intercept"] for name in self.schema.targets])
        responses = self.outcomes.to_responses(self.families)
        if not all(response.weight.any() for response in responses):
            raise InputError("A target has no outcome in any row with a weight, so there is no null model.")
        return np.ravel(
            [family.compute_balance_shift(response) for family, response in zip(self.families, responses, strict=False)]
        )

    @cached_property
    def groups(self) -> np.ndarray | None:
        """Each row's group id, or None if there is no group column."""
        name = self._group or self.settings["group"]
        if not name or (not self._group and find_header(self.frame.columns, name) is None):
            return None
        return encode_groups(to_strings(get_column(self.frame, name), self.options.row_offset))

    @cached_property
    def rates(self) -> np.ndarray:
        """λ for one unit of exposure, `[rows, targets]`."""
        rates, _ = self._outputs
        raise_for_unscored_rows(np.isnan(rates[:, 0]), self.options.row_offset)
        return rates

    @property
    def is_out_of_distribution(self) -> np.ndarray:
        """The mask of the rows whose text or covariates are unlike the training rows'."""
        return self._outputs[1]

    @cached_property
    def _outputs(self) -> tuple[np.ndarray, np.ndarray]:
        return self._compute_outputs(slice(None), None)

    @cached_property
    def masked_columns(self) -> dict[str, np.ndarray]:
        """`columns` with NaN for each value outside its covariate's `valid_range`, as the model reads them."""
        return self.columns | {
            covariate.name: mask_impossible_values(covariate, self.columns[covariate.name]).numpy()
            for covariate in self.schema.numeric
            if covariate.valid_range
        }

    @cached_property
    def detrended_rates(self) -> np.ndarray:
        """`rates` with each date or trend covariate mapped to its training distribution, which removes the trend."""
        overrides = {
            covariate.name: map_to_training_quantiles(
                self.masked_columns[covariate.name], self.model.card_["profiles"][covariate.name], covariate.mean
            )
            for covariate in self.schema.numeric
            if covariate.trend or isinstance(covariate, Date)
        }
        return self.predict_rates(overrides=overrides) if overrides else self.rates

    @cached_property
    def means(self) -> np.ndarray:
        """The expected outcomes, `[rows, targets]`, allowing for each row's exposure, deductible and limit."""
        return self.compute_recorded_means(self.rates * self.outcomes.exposure[:, None])

    def compute_recorded_means(self, means: np.ndarray) -> np.ndarray:
        """Convert ground-up `means`, `[rows, targets]`, to expected limited losses conditional on being reported."""
        bounds = self.outcomes.bounds
        family = self.families[0]
        if not (bounds and isinstance(family, Severity)):
            return means
        return family.compute_limited_mean(means[:, 0], bounds.deductible, bounds.limit)[:, None]

    @cached_property
    def observed(self) -> np.ndarray:
        """The outcomes to compare with `means`. A loss censored below its limit is replaced by its expected value."""
        if not self.outcomes.bounds:
            return self.outcomes.y
        (response,) = self.outcomes.to_responses(self.families)
        eta = self.compute_eta(self.rates)[:, 0] - self.outcomes.offset
        actual, _ = self.families[0].compute_actual_and_expected(response, eta)
        return np.where(np.isnan(self.outcomes.y), np.nan, actual[:, None])

    def predict_rates(
        self, row_indices: np.ndarray | slice = slice(None), overrides: dict[str, Any] | None = None
    ) -> np.ndarray:
        """Return λ for one unit of exposure, `[rows, targets]`, with NaN for the rows that cannot be scored.

        Args:
            row_indices: The rows to score.
            overrides: Parsed values that replace columns: a scalar, or one value for each of `row_indices`.
        """
        return self._compute_outputs(row_indices, overrides)[0]

    def _compute_outputs(
        self, row_indices: np.ndarray | slice, overrides: dict[str, Any] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `predict_rates`, and the model's output `out_of_distribution`."""
        columns = {name: values[row_indices] for name, values in self.columns.items()}
        row_count = len(next(iter(columns.values())))
        for name, values in (overrides or {}).items():
            columns[name] = np.broadcast_to(np.asarray(values, columns[name].dtype), row_count).copy()
        exposure_name = self.schema.exposure
        if exposure_name:
            # An exposure that is also a covariate has to keep its value.
            keeps_value = (columns[exposure_name] > 0) & (exposure_name in self.schema.covariates)
            columns[exposure_name] = np.where(keeps_value, columns[exposure_name], 1.0)
        outputs = self.model.model_.compute_outputs(to_model_inputs(columns, self.schema))
        means = outputs["lambda"].astype("float64")
        rates = means / columns[exposure_name][:, None] if exposure_name else means
        return rates, outputs["out_of_distribution"]

    def compute_eta(self, rates: np.ndarray) -> np.ndarray:
        """Apply each target's link function to `rates`, `[rows, targets]`."""
        return np.column_stack(
            [family.link.link(target_rates) for family, target_rates in zip(self.families, rates.T, strict=True)]
        )

    @cached_property
    def text_eta(self) -> np.ndarray:
        """η with the row's text, average covariates and no offset."""
        overrides: dict[str, Any] = {column.name: _UNSEEN_LEVEL for column in self.schema.categorical}
        if self.schema.offset:
            overrides[self.schema.offset] = 0.0
        overrides |= {column.name: column.mean for column in self.schema.numeric}
        return self.compute_eta(self.predict_rates(overrides=overrides) if overrides else self.rates)

    @cached_property
    def _row_hashes(self) -> np.ndarray:
        level_rewrite = self.model.card_["row_hash_level_rewrite"]
        return compute_row_hashes(self.columns, self.schema, self.outcomes.y, level_rewrite=level_rewrite)

    @cached_property
    def is_fitted_row(self) -> np.ndarray:
        """The mask of the rows that equal a training row in all inputs and outcomes, as far as is recorded."""
        if not self.has_training_record:
            return np.zeros(len(self), bool)
        return np.isin(self._row_hashes, unpack_hashes(self.model.card_["row_hashes"]))

    @property
    def fitted_share(self) -> float:
        """The share of rows that equal a training row."""
        return float(self.is_fitted_row.mean())

    @cached_property
    def is_in_sample(self) -> bool:
        """Whether the table is the training data, or more of its rows equal training rows than chance explains."""
        if not self.has_training_record:
            return False
        if compute_multiset_hash(self._row_hashes) == self.model.card_["rows_hash"]:
            return True
        chance_share = self.model.card_["repeated_rows"]
        standard_error = np.sqrt(chance_share * (1 - chance_share) / len(self))
        return self.fitted_share > chance_share + 3 * standard_error + _MIN_IN_SAMPLE_SHARE * (1 - chance_share)
