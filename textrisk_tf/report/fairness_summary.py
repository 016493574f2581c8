"""The first page's sentences on fairness, and the tables of the report's section on it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.display.number_formatting import format_fixed, format_number
from textrisk_tf.evaluation.classification import ClassEvaluation
from textrisk_tf.evaluation.fairness.assessment import Fairness
from textrisk_tf.evaluation.regression import TargetEvaluation
from textrisk_tf.evaluation.wording.phrases import add_quotes, join_with_and, list_terms
from textrisk_tf.families import get_family

_MAX_LISTED_CLASSES = 5
_KIND_DESCRIPTIONS = {"name": "a name", "age": "an age", "sex": "a sex", "nationality": "a nationality"}


def select_listed_rows(target: TargetEvaluation | ClassEvaluation, table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of groups or gaps, which for a classifier is limited to the commonest classes."""
    if isinstance(target, ClassEvaluation):
        return table[table["target"].isin(target.by_class["class"].head(_MAX_LISTED_CLASSES))]
    return table


def describe_fairness(target: TargetEvaluation | ClassEvaluation) -> str:
    """Return sentences on the largest gap of each protected column, the proxies and the sensitive terms."""
    sentences = list(_iter_group_sentences(target, target.fairness)) if target.fairness else []
    descriptions = [
        f"{_KIND_DESCRIPTIONS[kind]} ({list_terms(terms.unique().tolist())})"
        for kind, terms in target.sensitive_terms.groupby("kind", sort=False)["term"]
    ]
    if descriptions:
        sentences.append(f"Predictions move with terms that look like {join_with_and(descriptions)}.")
    return " ".join(sentences)


def _iter_group_sentences(target: TargetEvaluation | ClassEvaluation, fairness: Fairness) -> Iterator[str]:
    is_additive = get_family(target.family).is_additive
    all_gaps = select_listed_rows(target, fairness.gaps)
    for attribute, gaps in all_gaps.groupby("attribute", sort=False):
        clear_gaps = gaps.dropna(subset="text_share")
        if clear_gaps.empty:
            yield f"Mean predictions do not clearly differ by {attribute}."
            continue
        sizes = clear_gaps["gap"] if is_additive else np.log(clear_gaps["gap"])
        yield _describe_gap(clear_gaps.loc[sizes.abs().idxmax()], is_additive, isinstance(target, ClassEvaluation))
    if fairness.exclude_terms:
        yield f"Terms that both mark a group and move predictions: {list_terms(fairness.exclude_terms)}."
    elif len(all_gaps):
        yield "No term was found that both marks a group and moves predictions."


def _describe_gap(row: Any, is_additive: bool, is_class: bool) -> str:
    def format_value(value: float) -> str:
        return format_number(value, 3) if is_additive else format_fixed(value, 2)

    subject = f"probability of {add_quotes(row['target'])}" if is_class else "prediction"
    size = f"{format_value(row['gap'])} ({format_value(row['low'])} to {format_value(row['high'])})"
    relation = f"differs by {size} from" if is_additive else f"is {size} times"
    share = row["text_share"]
    if row["text_low"] <= (0 if is_additive else 1) <= row["text_high"]:
        text_clause = "the text has no clear part in that gap"
    elif share < 0:
        text_clause = "the text narrows that gap"
    else:
        text_clause = f"the text accounts for {'all' if share > 1 else f'{share:.0%}'} of that gap"
    return (
        f"For {row['attribute']} {add_quotes(row['group'])}, the mean {subject} {relation} that for "
        f"{add_quotes(row['reference'])}, and {text_clause}."
    )
