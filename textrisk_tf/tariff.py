"""scikit-learn transformers that turn a text model's terms or scores into features for an ordinary GLM."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.model_selection import GroupKFold
from sklearn.utils.validation import check_is_fitted

from textrisk_tf.batching import make_text_batches
from textrisk_tf.dataset.units import find_connected_units
from textrisk_tf.errors import InputError
from textrisk_tf.estimators import RiskRegressor
from textrisk_tf.explain.word_index import extract_words
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.layers.base import TextEncoder
from textrisk_tf.layers.batch import Tokenizer, TokenizerConfig
from textrisk_tf.ops.strings import NEGATION_LABEL
from textrisk_tf.schema.frames import as_frame, as_names, get_column, require_same_order
from textrisk_tf.schema.grouping import encode_groups, hash_texts, link_duplicates
from textrisk_tf.schema.outcome_parser import is_column_selection
from textrisk_tf.schema.string_conversion import to_strings
from textrisk_tf.serialization.column_profiles import sample_evenly
from textrisk_tf.text.pipeline import PipelineConfig, TextPipeline, adapt_pipeline
from textrisk_tf.text.pipeline.word_lists import FALSE_FRIENDS


class _ColumnAppender(TransformerMixin, BaseEstimator):
    """The base of transformers that return the input with new columns, or only those if `append` is false."""

    append: bool
    columns_: list[str]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns that `transform` returns.

        Args:
            input_features: Not used.

        Returns:
            An array of names.
        """
        return np.array([*(self.feature_names_in_ if self.append else []), *self.columns_], object)

    def _build_output(self, frame: pd.DataFrame, features: np.ndarray) -> pd.DataFrame:
        """Return `features`, which is `[rows, len(columns_)]`, as a frame that follows `frame` if `append` is set."""
        feature_frame = pd.DataFrame(features, frame.index, self.columns_)
        if not self.append:
            return feature_frame
        fitted_names = list(self.feature_names_in_)
        for name in self.columns_:
            if name in fitted_names:
                raise InputError(f"X already has a column '{name}'. Rename it, or pass append=False.")
        # scikit-learn names the output columns by position, so restore the column order of `fit`.
        if set(frame.columns) == set(fitted_names):
            frame = frame[fitted_names]
        return frame.assign(**{name: feature_frame[name].to_numpy() for name in self.columns_})


class TermIndicators(_ColumnAppender):
    """A scikit-learn transformer that adds a 0/1 column `has_<term>` for each term.

    A term is found wherever a model can find it: in any letter case, across punctuation, and next to an apostrophe.
    A negated word is another term: "no fracture" matches "without a fracture", and "fracture" matches neither.

    Args:
        text: The column of descriptions.
        terms: The words and phrases, such as the first rows of `risk_predictors(...)["term"]`.
        append: Whether `transform` returns the input's columns too.
        model: A fitted estimator, to read the texts exactly as it does: with its corrections of typing errors, its
            masking and its exclusions.

    Example:
        >>> TermIndicators("note", ["hail"]).fit_transform(["Hail on the roof", "Fire"])["has_hail"].tolist()
        [1, 0]
    """

    # The defaults of an instance that was pickled before version 0.5.0. None reads texts without a pipeline.
    model: FittedModel | None = None
    pipeline_config_: PipelineConfig | None = None

    def __init__(self, text: str, terms: Sequence[str], append: bool = True, model: FittedModel | None = None) -> None:
        self.text = text
        self.terms = terms
        self.append = append
        self.model = model

    def __sklearn_clone__(self) -> Self:
        """Keep `model` fitted."""
        cloned = super().__sklearn_clone__()
        cloned.model = self.model
        return cloned

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the terms, and name their columns.

        Args:
            X: A table with the text and any other columns that are read.
            y: Not used.

        Returns:
            The transformer itself.
        """
        frame = as_frame(X, self.text)
        self.feature_names_in_ = np.array(frame.columns, object)
        self.pipeline_config_ = self._select_pipeline_config(frame)
        terms = (term.removeprefix(f"{self.text}: ") for term in as_names(self.terms))
        terms_by_column = {"_".join(["has", *extract_words(term)]): term for term in terms}
        self.columns_ = list(terms_by_column)
        self.terms_ = list(terms_by_column.values())
        for term, tokens in zip(self.terms_, self._join_term_tokens(self._build_tokenizer()), strict=True):
            if tokens.isspace():
                raise InputError(f"Each term must have at least one word that is read, but {term!r} has none.")
        return self

    def _select_pipeline_config(self, frame: pd.DataFrame) -> PipelineConfig | None:
        if self.model is not None:
            tokenizer = self.model.model_.predictor.tokenizer
            return replace(tokenizer.pipeline_config, segmented=False) if isinstance(tokenizer, TextPipeline) else None
        # The language decides which words negate: Portuguese "no" means "in the".
        config = PipelineConfig(mask_personal_data=False)
        sample = sample_evenly(to_strings(get_column(frame, self.text)))
        pipeline = adapt_pipeline(config, [(sample, np.arange(len(sample)))], min_sources=1)
        return replace(config, language=pipeline.pipeline_config.language)

    def _build_tokenizer(self) -> Tokenizer:
        return TextPipeline(self.pipeline_config_) if self.pipeline_config_ else TokenizerConfig(sentences=False)

    def _join_term_tokens(self, tokenizer: Tokenizer) -> list[str]:
        terms = self.terms_
        config = self.pipeline_config_
        if (
            config
            and config.mark_negation
            and NEGATION_LABEL.strip() in FALSE_FRIENDS.get(config.language or "", "").split()
        ):
            # Tables label a negated word with "no" even in a language in which that word does not negate.
            terms = [re.sub(f"^{NEGATION_LABEL}", "not ", term) for term in terms]
        return _join_tokens(tokenizer, np.array(terms, object))

    def transform(self, X: Any) -> pd.DataFrame:
        """Mark the rows that have each term.

        Args:
            X: A table with the text and any other columns that are read.

        Returns:
            A frame with the new columns.
        """
        check_is_fitted(self)
        frame = as_frame(X, self.text)
        tokenizer = self._build_tokenizer()
        texts = pd.Series(_join_tokens(tokenizer, to_strings(get_column(frame, self.text))), dtype="string[pyarrow]")
        indicators = np.zeros((len(frame), len(self.terms_)), int)
        for term_index, term in enumerate(self._join_term_tokens(tokenizer)):
            indicators[:, term_index] = texts.str.contains(term, regex=False)
        return self._build_output(frame, indicators)


def _join_tokens(tokenizer: Tokenizer, texts: np.ndarray) -> list[str]:
    """Return each text's tokens, also split at apostrophes, as one string with a space around every token."""
    if not len(texts):
        return []
    joined_texts = []
    for row_slice in make_text_batches(texts, TextEncoder.batch_bytes):
        words = tokenizer.tokenize(tf.constant(texts[row_slice], tf.string)).words
        tokens = tf.gather(tf.strings.regex_replace(words.unique_tokens, "'", " "), words.token_ids)
        tokens_by_row = tf.RaggedTensor.from_value_rowids(tokens, words.row_ids, len(texts[row_slice]))
        joined_batch = tf.strings.reduce_join(tokens_by_row, 1, separator=" ").numpy()
        joined_texts += [f" {text.decode()} " for text in joined_batch]
    return joined_texts


class TextScore(_ColumnAppender):
    """A scikit-learn transformer that adds the text's contribution to η as a column `<target>_text_score`.

    In training, each row is scored by a model that has not seen it, so that a downstream GLM does not overweight
    the score. New rows get the mean of those models.

    Args:
        estimator: An unfitted regressor that reads a text.
        folds: The number of folds, and so of models. Groups and copies of a text share a fold.
        append: Whether `transform` returns the input's columns too.

    Example:
        >>> from textrisk_tf import GLMRegressor
        >>> from textrisk_tf.data import simulate_claims
        >>> scorer = TextScore(GLMRegressor(text="note", verbose=False), folds=2, append=False)
        >>> list(scorer.fit_transform(simulate_claims(300), "claims"))
        ['claims_text_score']
    """

    def __init__(self, estimator: RiskRegressor, folds: int = 5, append: bool = True) -> None:
        self.estimator = estimator
        self.folds = folds
        self.append = append

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a model for each fold.

        Args:
            X: A table with the text and any other columns that are read.
            y: The outcomes, or the names of their columns in `X`.
            sample_weight: Each row's weight.

        Returns:
            The transformer itself.
        """
        self.fit_transform(X, y, sample_weight=sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> pd.DataFrame:
        """Fit a model for each fold, and score each row with the one that has not seen it.

        Args:
            X: A table with the text and any other columns that are read.
            y: The outcomes, or the names of their columns in `X`.
            sample_weight: Each row's weight.

        Returns:
            A frame with the new columns.
        """
        if not self.estimator.text or is_classifier(self.estimator):
            raise InputError("A text score needs a regressor that reads a text.")
        frame = as_frame(X, as_names(self.estimator.text)[0])
        require_same_order(frame, y, "y")
        unit_ids = self._find_units(frame)
        self.feature_names_in_ = np.array(frame.columns, object)
        self.estimators_ = []
        scores_by_row: dict[int, np.ndarray] = {}
        for train_indices, validation_indices in GroupKFold(self.folds).split(frame, groups=unit_ids):
            model = clone(self.estimator).fit(
                frame.iloc[train_indices], _take_rows(y, train_indices), _take_rows(sample_weight, train_indices)
            )
            self.estimators_.append(model)
            fold_scores = _compute_text_scores(model, frame.iloc[validation_indices])
            scores_by_row.update(zip(validation_indices, fold_scores, strict=True))
        self.columns_ = [f"{target}_text_score" for target in model.schema_.targets]
        return self._build_output(frame, np.array([scores_by_row[row_index] for row_index in range(len(frame))]))

    def transform(self, X: Any) -> pd.DataFrame:
        """Score new rows with the mean of the folds' models.

        Args:
            X: A table with the text and any other columns that are read.

        Returns:
            A frame with the new columns.
        """
        check_is_fitted(self)
        frame = as_frame(X, as_names(self.estimator.text)[0])
        scores = [_compute_text_scores(model, frame) for model in self.estimators_]
        return self._build_output(frame, np.mean(scores, axis=0))

    def _find_units(self, frame: pd.DataFrame) -> np.ndarray:
        """Return an id for each row, which is equal for rows linked by a group or a duplicate text."""
        texts = [to_strings(get_column(frame, name)) for name in as_names(self.estimator.text)]
        if self.estimator.group:
            group_ids = encode_groups(to_strings(get_column(frame, self.estimator.group)))
        else:
            group_ids = np.full(len(frame), -1)
        duplicate_labelings = link_duplicates(texts, list(map(hash_texts, texts)), group_ids)
        return find_connected_units(len(frame), group_ids, *duplicate_labelings)


def _compute_text_scores(model: RiskRegressor, frame: pd.DataFrame) -> np.ndarray:
    """Return the text's η relative to the null model's intercept, `[rows, targets]`."""
    scored = ScoredTable(model, frame)
    return scored.text_eta - scored.null_intercepts


def _take_rows(values: Any, row_indices: np.ndarray) -> Any:
    """Return `values` at `row_indices`. None and column names are returned unchanged."""
    if values is None or is_column_selection(values):
        return values
    return values.iloc[row_indices] if hasattr(values, "iloc") else np.asarray(values)[row_indices]
