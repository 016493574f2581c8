"""Decomposition of one record's prediction."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from textrisk_tf.components.neural.network import format_whole_text_label
from textrisk_tf.components.trees.layer import format_length_label
from textrisk_tf.errors import InputError, require_choice
from textrisk_tf.explain.corpus import Corpus
from textrisk_tf.explain.word_attention import has_attention
from textrisk_tf.explain.word_index import extract_words, format_term
from textrisk_tf.inference.fitted_model import FittedModel, as_fitted_model
from textrisk_tf.inference.reason_tables import MAX_REASONS
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.inference.scoring_counts import raise_for_unscored_rows
from textrisk_tf.models.reasons import LARGE_LOSS_LOAD_NAME
from textrisk_tf.schema.frames import as_frame
from textrisk_tf.schema.model_schema import Schema

# Each deletion rescores the whole text, so the words of a long text are deleted in consecutive runs.
_MAX_SCORED_WORDS = 600_000
_MIN_DELETION_RUNS = 20
_GROUP_BY_REASON_KIND = {
    "base": "base",
    "term": "text",
    "other": "text",
    "covariate": "covariates",
    "offset": "offset",
    "exposure": "exposure",
}
_WORD_COLUMNS = ["word", "start", "end", "effect", "term"]


@dataclass
class Explanation:
    """The decomposition of one record's prediction. A notebook shows it as a waterfall plot and shaded text.

    Attributes:
        target: The target, or a classifier's likeliest class.
        prediction: The record's expected outcome, or that class's probability.
        reasons: The record's lines of `model.reasons`: `kind`, `name` and `factor`.
        parts: The same factors gathered into base, text, covariates, offset, exposure and any large-loss load.
        is_additive: Whether the factors add up, as for a Gaussian target. Otherwise they multiply.
        scale: What the factors make up: the "mean", or for a binomial target the "odds".
        text: The record's texts, one a line, without what the text pipeline masks, excludes or drops as a copy.
        words: A row for each `word` as written, with the `term` that the model reads, its `start` and `end` in `text`
            and its `effect` on η. Except for a GLM, it also has the word's
            `sentence`, `word_attention` and `sentence_attention`.
    """

    target: str
    prediction: float
    reasons: pd.DataFrame
    parts: dict[str, float]
    is_additive: bool
    scale: str
    text: str
    words: pd.DataFrame

    def plot(self) -> Any:
        """Draw the reasons as a waterfall.

        Returns:
            A Matplotlib figure.
        """
        from textrisk_tf.display.effect_plots import plot_reasons

        return plot_reasons(self.reasons, self.is_additive, f"{self.target} ({self.scale})")

    def _repr_html_(self) -> str:
        from textrisk_tf.display.html import render_template

        return render_template("explanation.html", explanation=self)


def explain_record(model: FittedModel, record: Any, target: str | None = None, top: int = 8) -> Explanation:
    """Decompose one record's prediction.

    Args:
        model: A fitted estimator.
        record: A frame of one row, a row of a frame, a dict or a text.
        target: The target to explain; by default the first. A classifier explains the record's likeliest class.
        top: How many covariates and terms the plot names.

    Returns:
        An `Explanation`, which a notebook shows as a waterfall plot and shaded text.
    """
    model = as_fitted_model(model)
    schema = model.schema_
    frame = as_frame([record] if isinstance(record, str) else record, schema.first_text)
    if len(frame) != 1:
        raise InputError(f"Pass one record to explain, not {len(frame):,}.")
    target = target or schema.outcomes[0]
    require_choice("target", target, schema.outcomes)
    scored = ScoredTable(model, frame)
    target_index = int(scored.rates[0].argmax()) if schema.label else schema.targets.index(target)
    family = scored.families[target_index]
    corpora = [Corpus(scored, name) for name in schema.texts]
    texts = [corpus.words.texts[0] for corpus in corpora]
    max_reasons = min(sum(map(len, texts)) + len(schema.columns) + top, MAX_REASONS)
    all_reasons, top_reasons = (
        table[table["target"] == target] for table in model.scorer_.compute_reasons(frame, max_reasons, top)
    )
    # `scored.rates` is for one unit of exposure, so only the reasons show that the exposure is invalid.
    raise_for_unscored_rows(all_reasons["factor"].isna().to_numpy()[:1])
    group_factors = _aggregate_reasons(all_reasons, schema, family.is_additive)

    term_reasons = all_reasons[all_reasons["kind"] == "term"]
    effects = term_reasons["factor"] if family.is_additive else np.log(term_reasons["factor"])
    term_effects = dict(zip(term_reasons["name"], effects, strict=True))
    word_tables = []
    text_offset = 0
    for corpus, text in zip(corpora, texts, strict=True):
        table = _build_word_table(corpus, target_index, term_effects)
        word_tables.append(table.assign(start=table["start"] + text_offset, end=table["end"] + text_offset))
        text_offset += len(text) + 1
    return Explanation(
        target=schema.targets[target_index],
        prediction=float(scored.rates[0, target_index] * group_factors.get("exposure", 1.0)),
        reasons=top_reasons[["kind", "name", "factor"]].reset_index(drop=True),
        parts=group_factors,
        is_additive=family.is_additive,
        scale=family.link.scale,
        text="\n".join(texts),
        words=pd.concat(word_tables, ignore_index=True) if word_tables else pd.DataFrame(columns=_WORD_COLUMNS),
    )


def _aggregate_reasons(reasons: pd.DataFrame, schema: Schema, is_additive: bool) -> dict[str, float]:
    """Combine the factors of `reasons` into the groups of `Explanation.parts`."""
    is_length = reasons["name"].isin(list(map(format_length_label, schema.texts)))
    is_load = (reasons["kind"] == "offset") & (reasons["name"] == LARGE_LOSS_LOAD_NAME)
    groups = reasons["kind"].map(_GROUP_BY_REASON_KIND).mask(is_length, "text").mask(is_load, LARGE_LOSS_LOAD_NAME)
    factors = reasons["factor"].groupby(groups).agg("sum" if is_additive else "prod")
    group_order = dict.fromkeys([*_GROUP_BY_REASON_KIND.values(), LARGE_LOSS_LOAD_NAME])
    return {group: float(factors[group]) for group in group_order if group in factors}


def _build_word_table(corpus: Corpus, target_index: int, term_effects: dict[str, float]) -> pd.DataFrame:
    words = corpus.words
    spans = words.spans
    if format_whole_text_label(corpus.scored.schema) in term_effects:
        word_effects = _compute_deletion_effects(corpus, target_index)
    else:
        word_effects = _allocate_term_effects(corpus, term_effects)
    terms = [format_term(term) for term in words.vocabulary[words.ids]]
    columns = [[words.texts[0][start:end] for start, end in spans], spans[:, 0], spans[:, 1], word_effects, terms]
    table = pd.DataFrame(dict(zip(_WORD_COLUMNS, columns, strict=True)))
    if not has_attention(corpus.scored):
        return table
    attention = corpus.attention
    return table.assign(
        sentence=attention.sentence_indices, word_attention=attention.alpha, sentence_attention=attention.beta
    )


def _allocate_term_effects(corpus: Corpus, term_effects: dict[str, float]) -> np.ndarray:
    """Return each word's effect, dividing a term's effect equally among its words and their occurrences."""
    prefix = corpus.format_label("")
    words = corpus.words
    words_by_label = {corpus.format_label(word): word for word in words.vocabulary}
    # A reason quotes a mistyped word or a number as it was typed.
    texts = corpus.tokenizer.tokenize(tf.constant(corpus.input_texts, tf.string))
    for label, term in zip(texts.get_labels().numpy(), texts.words.unique_tokens.numpy(), strict=True):
        if label != term:
            words_by_label[corpus.format_label(label.decode())] = term.decode()
    totals: dict[str, float] = defaultdict(float)
    for name, effect in term_effects.items():
        if name.startswith(prefix):
            term_words = [words_by_label[name]] if name in words_by_label else extract_words(name.removeprefix(prefix))
            for word in term_words:
                totals[word] += effect / len(term_words)
    return (np.array([totals[word] for word in words.vocabulary]) / np.bincount(words.ids))[words.ids]


def _compute_deletion_effects(corpus: Corpus, target_index: int) -> np.ndarray:
    """Return each word's effect by deleting it, for a model that gives one reason for the whole text."""
    scored = corpus.scored
    word_count = len(corpus.words.ids)
    max_runs = max(_MAX_SCORED_WORDS // max(word_count, 1), _MIN_DELETION_RUNS)
    runs = np.array_split(np.arange(word_count), max(min(word_count, max_runs), 1))
    texts = [corpus.words.delete_words(0, run) for run in runs]
    deleted_rates = scored.predict_rates(np.zeros(len(runs), int), {corpus.text: texts})
    effects = scored.families[target_index].compute_effect(
        scored.rates[0, target_index], deleted_rates[:, target_index]
    )
    return np.repeat(effects, list(map(len, runs)))
