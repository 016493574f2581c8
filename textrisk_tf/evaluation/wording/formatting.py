"""Formatting of an evaluation's tables as plain text and as JSON values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.display.number_formatting import NO_VALUE, format_number, format_row_numbers
from textrisk_tf.evaluation.classification import ClassEvaluation
from textrisk_tf.evaluation.regression import TargetEvaluation

_MAX_LISTED_CLASSES = 30
_MAX_LISTED_CONFUSIONS = 10


def format_table(table: pd.DataFrame) -> str:
    """Format `table` as plain text, without its index."""
    return table.to_string(index=False, float_format=format_number, na_rep=NO_VALUE)


def abbreviate_rows(leakage: pd.DataFrame) -> pd.DataFrame:
    """Return the table of `leakage` with each list of rows as a short string."""
    return leakage.assign(rows=leakage["rows"].map(format_row_numbers))


def iter_target_blocks(target: TargetEvaluation | ClassEvaluation, by: str | None, time: str | None) -> Iterator[str]:
    """Yield the verdict and each non-empty table of `target` as text. `by` and `time` name the breakdown columns."""
    yield str(target.verdict)
    yield format_table(target.gains_over_baselines)
    tables = _list_class_tables(target) if isinstance(target, ClassEvaluation) else _list_regression_tables(target)
    tables += [(f"By {by}:", target.by_segment), (f"By {time}:", target.by_period), *_list_fairness_tables(target)]
    for title, table in tables:
        if table is not None and len(table):
            yield f"{title}\n{format_table(table)}"


def _list_regression_tables(target: TargetEvaluation) -> list[tuple[str, pd.DataFrame | None]]:
    triage_suffix = "" if target.threshold is None else f" of outcomes above {format_number(target.threshold)}"
    return [
        (f"Measures under the {target.family} family, and actual over expected:", target.measures),
        (f"Triage{triage_suffix}:", None if target.triage is None else _concatenate_by_model(target, "triage")),
        ("Predictive quantiles:", target.coverage),
    ]


def _list_class_tables(target: ClassEvaluation) -> list[tuple[str, pd.DataFrame | None]]:
    errors = target.confusion[target.confusion["actual"] != target.confusion["predicted"]]
    return [
        ("Measures:", _concatenate_by_model(target, "measures")),
        (target.automation_answer, target.automation),
        ("Calibration:", target.calibration),
        ("The commonest classes:", target.by_class.head(_MAX_LISTED_CLASSES)),
        ("The commonest confusions:", errors.head(_MAX_LISTED_CONFUSIONS)),
    ]


def _list_fairness_tables(target: TargetEvaluation | ClassEvaluation) -> list[tuple[str, pd.DataFrame]]:
    tables = [("Influential terms that look like a personal attribute:", target.sensitive_terms)]
    if fairness := target.fairness:
        tables = [
            ("Mean prediction and actual over expected by protected group:", fairness.groups),
            ("The gap to the largest group, and the part that comes from the text:", fairness.gaps),
            ("Terms that both mark a group and move predictions:", fairness.proxies),
            *tables,
        ]
    return (
        tables
        if isinstance(target, ClassEvaluation)
        else [(title, table.drop(columns="target")) for title, table in tables]
    )


def _concatenate_by_model(target: TargetEvaluation | ClassEvaluation, attribute: str) -> pd.DataFrame:
    tables = {name: getattr(performance, attribute) for name, performance in target.performances.items()}
    return pd.concat(tables, names=["model"]).reset_index("model")


def to_json_value(value: Any) -> Any:
    """Convert tables to lists of records, dataclasses to dicts and non-finite floats to None, recursively."""
    if isinstance(value, pd.DataFrame):
        return [to_json_value(record) for record in value.to_dict("records")]
    if isinstance(value, dict):
        return {name: to_json_value(item) for name, item in value.items()}
    if hasattr(value, "__dataclass_fields__"):
        return to_json_value(vars(value))
    return None if isinstance(value, float) and not np.isfinite(value) else value
