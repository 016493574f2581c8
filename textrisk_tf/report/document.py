"""The `write_report` function, which builds the template context and writes the HTML file."""

from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.atomic_io import PathLike, write_atomically
from textrisk_tf.display.backtest_plots import plot_backtest
from textrisk_tf.display.html import render_template
from textrisk_tf.errors import InputError
from textrisk_tf.evaluation.baselines import Baselines
from textrisk_tf.evaluation.config import ESTIMATED_WITHOUT_TEXT, Thresholds
from textrisk_tf.evaluation.evaluation import Evaluation, evaluate_scored_table
from textrisk_tf.evaluation.fairness.groups import Protected
from textrisk_tf.evaluation.wording.formatting import abbreviate_rows
from textrisk_tf.explain import explain_record
from textrisk_tf.explain.corpus import build_corpora
from textrisk_tf.explain.faithfulness import compute_faithfulness
from textrisk_tf.explain.predictors import find_predictors
from textrisk_tf.explain.word_attention import has_network_attention
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.report.backtest_section import parse_backtest
from textrisk_tf.report.class_tables import build_class_tables
from textrisk_tf.report.fairness_summary import select_listed_rows
from textrisk_tf.report.summary_page import (
    build_summary,
    collect_remarks,
    describe_term_count,
    select_target_terms,
    select_used_texts,
)

_CANDIDATE_TERM_COUNT = 120
_COMPONENT_DESCRIPTIONS = {
    "linear": "a GLM on the covariates",
    "trend": "the trend over time",
    "ngrams": "a GLM on words and phrases",
    "trees": "boosted trees",
    "han": "an attention network",
    "bert": "a pretrained transformer",
}


def write_report(
    model: FittedModel,
    table: Any,
    path: PathLike,
    against: Baselines = None,
    group: str | None = None,
    examples: int = 0,
    y: Any = None,
    sample_weight: Any = None,
    by: str | None = None,
    time: str | None = None,
    threshold: Thresholds = None,
    purpose: str | None = None,
    protected: Protected = None,
    backtest: Any = None,
) -> Evaluation:
    """Write the evidence on a model as one HTML file that needs no network.

    Args:
        model: A fitted estimator, or a builder's model.
        table: Rows that the model was not fitted on, with its columns and its targets.
        path: The file to write.
        against: Columns of baseline predictions, or a dict from names to baselines. A baseline is a fitted estimator, a
            column's name, an array, or a dict from targets to one of the last two.
        group: A column whose groups are resampled whole; by default the one used in fitting.
        examples: How many claim texts to quote, spread from the highest prediction to the lowest; by default none.
        y: The outcomes, if the table does not hold them.
        sample_weight: Each row's weight, in place of the model's weight column.
        by: A column, such as the age of a claim, for each of whose values the main measures are given.
        time: A column of dates or years, for results by period; by default the fit's `time` or `trend`.
        threshold: The outcome above which a claim counts as large in the triage measures, or a dict of these by target.
        purpose: What the model is for, in your own words, for the first page.
        protected: Columns such as sex or age, by whose groups fairness is measured; by default those of the fit that
            the table has.
        backtest: A table from `backtest`, to include as a section.

    Returns:
        The `Evaluation` behind the report.
    """
    if examples < 0:
        raise InputError(f"examples must be zero or more, not {examples}.")
    scored = ScoredTable(model, table, y, sample_weight, group)
    backtests = parse_backtest(backtest, scored.schema)
    evaluation = evaluate_scored_table(scored, against, by, time, threshold, protected)
    text_context = _build_text_context(scored, examples)
    label = scored.schema.label
    page = render_template(
        "report.html",
        purpose=purpose,
        evaluation=evaluation,
        summary=build_summary(scored, evaluation, text_context["predictors"], backtests),
        backtests=backtests,
        plot_backtest=plot_backtest,
        card=scored.model.card_,
        leakage=abbreviate_rows(evaluation.leakage),
        components=_build_component_table(scored) if scored.has_training_record else None,
        remarks=[f"{name}: {line}" for name, lines in collect_remarks(scored).items() for line in lines],
        estimated_baseline=ESTIMATED_WITHOUT_TEXT,
        select_listed_rows=select_listed_rows,
        has_used_text=bool(select_used_texts(scored)),
        **text_context,
        **(build_class_tables(evaluation.targets[label]) if label else _build_axis_labels(scored)),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, "utf-8", errors="replace")
    return evaluation


def _build_text_context(scored: ScoredTable, example_count: int) -> dict[str, Any]:
    """Return the template context for the terms, the attention check and the explained examples."""
    if not scored.schema.texts:
        return {"predictors": None, "faithfulness": None, "examples": []}
    corpora = build_corpora(scored)
    predictors = find_predictors(corpora, _CANDIDATE_TERM_COUNT)
    example_ranks = np.unique(np.linspace(0, len(scored) - 1, example_count).astype(int))
    ranked_indices = np.argsort(-(scored.rates.max(axis=1) if scored.schema.label else scored.rates[:, 0]))
    return {
        "predictors": predictors,
        "term_counts": {
            name: describe_term_count(select_target_terms(scored, predictors, name)) for name in scored.schema.outcomes
        },
        "faithfulness": compute_faithfulness(corpora) if has_network_attention(scored) else None,
        "examples": [
            explain_record(scored.model, scored.frame.iloc[[index]]) for index in ranked_indices[example_ranks]
        ],
    }


def _build_component_table(scored: ScoredTable) -> pd.DataFrame:
    table = scored.model.components_.astype({"deviance": float, "deviance_without": float})
    descriptions = table["component"].map(_COMPONENT_DESCRIPTIONS).fillna("")
    if not scored.schema.covariates:
        descriptions = descriptions.mask(table["component"] == "linear", "the intercept")
    return table.assign(description=descriptions, worth=table["deviance_without"] / table["deviance"] - 1)


def _build_axis_labels(scored: ScoredTable) -> dict[str, Any]:
    """Return the template context for the labels of a regressor's axes and columns."""
    exposure = scored.schema.exposure
    labels = {}
    effects = {}
    for target, family in zip(scored.schema.targets, scored.families, strict=True):
        mean_label = f"Probability of {target}" if family.is_bounded else f"Mean {target}"
        labels[target] = f"{target} per unit of {exposure}" if exposure else mean_label
        effects[target] = "Difference" if family.is_additive else "Odds ratio" if family.is_bounded else "Multiplier"
    is_weighted = (scored.outcomes.weight != 1).any()
    return {
        "labels": labels,
        "effects": effects,
        "volume": "Exposure" if exposure else "Weight" if is_weighted else "Rows",
    }
