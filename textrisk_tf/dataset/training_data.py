"""The parsed rows that a model is fitted on."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypedDict

import numpy as np

from textrisk_tf.dataset.feature_cache import FeatureCache
from textrisk_tf.dataset.previous_fit import PreviousFit
from textrisk_tf.dataset.splits import Splits
from textrisk_tf.errors import InputError
from textrisk_tf.families import Family, Response, get_family
from textrisk_tf.layers.batch import Tokenizer
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.outcome_parser import Outcomes


class LargeLosses(TypedDict):
    """The large-loss treatment of one target, as stored in the card.

    Attributes:
        cap: The amount at which losses were capped.
        claims: The number of claims above the cap.
        load: The ratio of the expected uncapped total to the capped total, under the fitted tail.
        observed_load: The ratio of the observed uncapped total to the capped total.
        tail_shape: The shape parameter of the fitted generalized Pareto tail.
    """

    cap: float
    claims: int
    load: float
    observed_load: float
    tail_shape: float


@dataclass(frozen=True)
class Dataset:
    """The rows passed to `fit`, followed by those of `validation_data`, each sorted by their hashes.

    Attributes:
        schema: The columns' names, roles and types.
        columns: The input columns by name, as strings or float64, each `[rows]`.
        outcomes: The targets, weights, exposures, offsets and bounds.
        splits: The folds and the test rows.
        row_indices: Each row's index before sorting.
        row_hashes: A hash of each row's inputs and uncapped outcomes.
        row_keys: The same made unique, for random draws that follow a row wherever it stands.
        source_ids: By text column, each row's source: its group, or else its distinct text.
        text_hashes: By text column, a hash of each row's text.
        min_sources: The number of sources that a word must occur in before a model may store it.
        has_groups: Whether any row has a group.
        column_descriptions: By column, one line on how it was parsed.
        tokenizer: How the texts are tokenized.
        features: The cache of features derived from `columns`.
        seed: The seed for the folds, the trees and the networks.
        classes: A classifier's labels, in the order of its targets.
        uncapped_y: The original targets `[rows, targets]`, if large losses were capped.
        large_losses: By capped target, its cap and load.
        previous: The model that a refit starts from.
        protected: The schema of any protected columns, and their values by name.
        protected_eta: Their effects, `[rows, targets]`, which `responses` then has in its offsets.
    """

    schema: Schema
    columns: dict[str, np.ndarray]
    outcomes: Outcomes
    splits: Splits
    row_indices: np.ndarray
    row_hashes: np.ndarray
    row_keys: np.ndarray
    source_ids: dict[str, np.ndarray]
    text_hashes: dict[str, np.ndarray]
    min_sources: int
    has_groups: bool
    column_descriptions: dict[str, str]
    tokenizer: Tokenizer
    features: FeatureCache = field(repr=False)
    seed: int
    classes: tuple[Any, ...] = ()
    uncapped_y: np.ndarray | None = None
    large_losses: dict[str, LargeLosses] = field(default_factory=dict)
    previous: PreviousFit | None = None
    protected: tuple[Schema, dict[str, np.ndarray]] | None = None
    protected_eta: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.outcomes.y)

    def with_families(self, families: list[Family]) -> Self:
        """Return a copy whose schema has `families`."""
        return replace(self, schema=replace(self.schema, families=tuple(family.name for family in families)))

    def with_uncapped_outcomes(self) -> Self:
        """Return the dataset without the cap on large losses."""
        if self.uncapped_y is None:
            return self
        return replace(self, outcomes=self.outcomes._replace(y=self.uncapped_y))

    @cached_property
    def families(self) -> list[Family]:
        """The family of each of `schema.outcomes`."""
        return [get_family(name) for name in self.schema.families[: len(self.schema.outcomes)]]

    @cached_property
    def responses(self) -> list[Response]:
        """The response of each of `schema.outcomes`."""
        responses = self.outcomes.to_responses(self.families)
        if self.protected_eta is None:
            return responses
        pairs = zip(responses, self.schema.split_by_outcome(self.protected_eta), strict=True)
        return [response._replace(offset=response.offset + eta) for response, eta in pairs]

    @property
    def family_response_pairs(self) -> list[tuple[Family, Response]]:
        """The family and the response of each of `schema.outcomes`."""
        return list(zip(self.families, self.responses, strict=True))

    def split_by_outcome(self, eta: np.ndarray) -> list[tuple[Family, Response, np.ndarray]]:
        """Return each outcome's family, its response and its columns of `eta`, which is `[rows, targets]`."""
        return list(zip(self.families, self.responses, self.schema.split_by_outcome(eta), strict=True))

    def compute_balance_shifts(self, eta: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        """Return each target's shift of `eta` that matches the actual total in `row_indices`, or 0 without any rows."""
        return np.hstack(
            [
                family.compute_balance_shift(response.take(row_indices), outcome_eta[row_indices])
                if response.weight[row_indices].any()
                else np.zeros(outcome_eta.shape[1:])
                for family, response, outcome_eta in self.split_by_outcome(eta)
            ]
        )

    def compute_eta_scales(self) -> np.ndarray:
        """Return each outcome's natural unit of η."""
        fit_indices = self.splits.fit_indices
        pairs = self.family_response_pairs
        return np.array([family.compute_eta_scale(response.take(fit_indices)) for family, response in pairs])

    def require_validation_rows(self) -> None:
        """Raise `InputError` unless every outcome has weighted rows to select on, and in each fold to train on."""
        row_sets = [self.splits.selection_indices, *(fold.train_indices for fold in self.splits.folds)]
        for target, response in zip(self.schema.outcomes, self.responses, strict=True):
            if not all(response.weight[row_indices].any() for row_indices in row_sets):
                raise InputError(
                    f"No rows with a value of '{target}' are left to validate on, or none to train on: {self.splits}. "
                    "Rows with the same group, text or time stay on one side of the split. Give more rows or other "
                    "validation data, or split copies of a text with keep_copies_together=False (--split-copies)."
                )
