"""The scoring methods and fitted attributes that all estimators share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from sklearn.exceptions import NotFittedError

from textrisk_tf.errors import InputError
from textrisk_tf.families import Family, get_family
from textrisk_tf.inference.scorer import Scorer
from textrisk_tf.models import RiskModel
from textrisk_tf.models.metadata import Card, build_schema_card, is_estimator_card
from textrisk_tf.models.risk_model import EXPLAIN_OUTPUTS, SCORE_OUTPUTS
from textrisk_tf.ops.strings import format_term
from textrisk_tf.schema.frames import as_frame
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.spacy_segmentation import segment_with_spacy
from textrisk_tf.schema.string_conversion import to_strings
from textrisk_tf.schema.table_parser import parse_table, to_model_inputs


class FittedModel:
    """A mixin that provides scoring and the fit's metadata from `model_`, the Keras model."""

    model_: RiskModel

    def predict_table(
        self,
        X: Any,
        quantiles: Sequence[float] = (),
        exceed: Sequence[float] = (),
        reasons: int = 0,
        layers: Sequence[tuple[float, float]] = (),
        diagnostics: bool = False,
    ) -> pd.DataFrame:
        """Score a table, and append the results to it.

        Args:
            X: A table with the columns that the model reads.
            quantiles: Levels such as 0.95. Each adds that quantile of the outcome, as `<target>_q0.95`.
            exceed: Amounts. Each adds the probability that the outcome is above it, as `<target>_over_<amount>`.
            reasons: How many of each row's strongest reasons to add, as `<target>_reason1`, `<target>_factor1` and so
                on.
            layers: Pairs of a lower and a higher amount. Each adds the expected cost between them, as
                `<target>_layer_<low>_<high>`.
            diagnostics: Whether to add the boolean column `out_of_distribution`, which marks the rows whose text or
                covariates are unlike the training rows'.

        Returns:
            A frame of the input's columns, `<target>_pred`, and the requested columns. With the deductible and
            limit columns of the fit, it has the expected `<target>_payment` too. A classifier adds
            `<target>_prob_<class>` for each class.
        """
        return self.scorer_.predict_table(self._convert_to_frame(X), quantiles, exceed, reasons, layers, diagnostics)

    def reasons(self, X: Any, top: int = 5) -> pd.DataFrame:
        """Decompose each row's prediction into a product of named factors.

        A row's factors multiply to its prediction. For a binomial target they multiply to its odds, and for a Gaussian
        one they add up. A classifier's multiply to the odds of the row's most probable class.

        Args:
            X: A table with the columns that the model reads.
            top: How many covariates and terms to name. The rest are combined under the kind "other".

        Returns:
            A table of `row` (its position), `target`, `kind`, `name` and `factor`, and for a classifier the `class`.
            The kinds are base, covariate, term, other, offset and exposure.
        """
        return self.scorer_.compute_reasons(self._convert_to_frame(X), top)[0]

    def tokenize(self, texts: Sequence[str]) -> list[list[str]]:
        """Return the words that the model reads in each text, after its text pipeline.

        Args:
            texts: Raw texts.

        Returns:
            A list of words for each text. A negated word is shown as "no fracture".
        """
        tokenizer = self._get_fitted_model().predictor.tokenizer
        strings = to_strings(pd.Series(texts, dtype=object))
        words = tokenizer.tokenize(
            tf.constant(segment_with_spacy(strings) if self.schema_.segmented else strings, tf.string)
        ).words
        labels = np.array([format_term(term.decode()) for term in words.unique_tokens.numpy()], object)
        row_splits = np.searchsorted(words.row_ids, np.arange(len(strings) + 1))
        return [labels[words.token_ids.numpy()[start:end]].tolist() for start, end in pairwise(row_splits)]

    def attention(self, X: Any) -> dict[str, Any]:
        """Return all of the Keras model's outputs.

        Args:
            X: A table with the columns that the model reads.

        Returns:
            A dict with `lambda`, `valid` and `out_of_distribution`. Except for a GLM, it also has the ragged tensors
            `tokens`, `sentence_index`, `word_attention` and `sentence_attention`.
        """
        columns = parse_table(self._convert_to_frame(X), self.schema_)
        return self.model_.compute_outputs(to_model_inputs(columns, self.schema_), self.model_.all_outputs)

    @property
    def schema_(self) -> Schema:
        """The columns that the model reads and predicts, with their types."""
        return self._get_fitted_model().schema

    @property
    def card_(self) -> Card:
        """The fit's metadata: settings, split, data fingerprint, held-out results and versions.

        For a builder's model, it has only the entries that follow from the schema.
        """
        model = self._get_fitted_model()
        return model.card if is_estimator_card(model.card) else build_schema_card(model.schema)

    @property
    def fingerprint_(self) -> str:
        """A hash of everything that determines the predictions. Saving, loading and exporting preserve it."""
        return self._get_fitted_model().compute_fingerprint()

    @property
    def components_(self) -> pd.DataFrame:
        """For each target and component, its weight in η, and the out-of-fold deviance with it and without it."""
        return pd.DataFrame(self.card_["components"])

    @property
    def families_(self) -> list[Family]:
        """Each target's family, with any shape that was estimated."""
        return [get_family(name) for name in self.schema_.families]

    @property
    def scorer_(self) -> Scorer:
        """The `Scorer` of the local model. The command line, the serving client and Spark all use that class."""
        model = self._get_fitted_model()

        def compute(inputs: dict[str, np.ndarray], reason_count: int) -> dict[str, np.ndarray]:
            return model.compute_outputs(inputs, EXPLAIN_OUTPUTS if reason_count else SCORE_OUTPUTS, reason_count)

        return Scorer(model.schema, model.scoring_metadata, compute, model.compute_fingerprint)

    def _convert_to_frame(self, X: Any) -> pd.DataFrame:
        return as_frame(X, self.schema_.first_text)

    def _get_fitted_model(self) -> RiskModel:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_


def as_fitted_model(model: FittedModel | RiskModel) -> FittedModel:
    """Return an estimator unchanged, and wrap a Keras model that has a schema."""
    if isinstance(model, RiskModel):
        fitted_model = FittedModel()
        fitted_model.model_ = model
        return fitted_model
    if isinstance(model, keras.Model):
        raise InputError(
            "model must be a fitted estimator or a builder's model, which has a Schema. For a Keras model of your own, "
            "pass its predictions to the measures on plain arrays, such as textrisk_tf.evaluation.compare."
        )
    return model
