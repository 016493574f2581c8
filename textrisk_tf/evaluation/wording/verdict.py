"""The verdict of an evaluation, and its reasons."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from textrisk_tf.display.number_formatting import format_fixed, format_number, format_percent
from textrisk_tf.evaluation.wording.phrases import list_terms


@dataclass
class Verdict:
    """The verdict on one target. `word` is "favourable", "qualified", "unfavourable", "inconclusive" or "in-sample"."""

    target: str
    word: str
    reasons: list[str]

    def __str__(self) -> str:
        return f"{self.target}: {self.word}. {' '.join(self.reasons)}"


class Wording(NamedTuple):
    """The names of the `loss` and the calibration `ratio`, and the phrases for actual `above` or `below` expected."""

    loss: str
    ratio: str
    above: str
    below: str


REGRESSION_WORDING = Wording("mean deviance", "Actual over expected", "expects too little", "expects too much")
CLASSIFICATION_WORDING = Wording(
    "log loss", "Its accuracy over the accuracy that it expects", "is too unsure", "is too sure"
)


def compute_verdict(
    target: str,
    comparison: pd.DataFrame,
    overall: pd.Series,
    is_in_sample: bool,
    in_sample_baselines: Collection[str],
    leakage: pd.DataFrame,
    suspect_terms: Sequence[str],
    wording: Wording = REGRESSION_WORDING,
) -> Verdict:
    """Return the verdict from the `comparison` with the baselines, the `overall` calibration and the `leakage`.

    A verdict that would be favourable is qualified if there are `suspect_terms`, which are possible proxies.
    """
    if is_in_sample:
        return Verdict(
            target, "in-sample", ["The model was fitted on these rows, or on many of them. Evaluate it on others."]
        )
    reasons = [f"Its {wording.loss} is {format_number(comparison['deviance'][0])}."]
    for row in comparison.itertuples():
        relation = "lower than" if row.low > 0 else "higher than" if row.high < 0 else "not clearly different from"
        baseline = "the null model" if row.against == "null" else row.against
        reasons.append(f"That is {relation} {format_number(row.rival_deviance)} for {baseline}.")
        if row.against in in_sample_baselines:
            reasons.append(f"But {baseline} was fitted on these rows, so its figure is in-sample and cannot win.")
    # Both are False if the interval is NaN.
    is_balanced = overall["low"] <= 1 <= overall["high"]
    is_biased = overall["low"] > 1 or overall["high"] < 1
    reasons.append(
        f"{wording.ratio} is {format_fixed(overall['ratio'])} ({format_fixed(overall['low'])} to "
        f"{format_fixed(overall['high'])}), which {'includes' if is_balanced else 'does not include'} 1."
    )
    if is_biased:
        reasons.append(f"So the model {wording.above if overall['actual'] > overall['expected'] else wording.below}.")
    leaked_shares = _get_leaked_shares(leakage, target)
    if len(leaked_shares):
        reasons.append(
            f"In {format_percent(leaked_shares.max())} of rows the text states the outcome, more than chance explains, "
            "so the model may be reading it rather than predicting it."
        )
    if suspect_terms:
        reasons.append(f"It relies on terms that may stand for a protected attribute: {list_terms(suspect_terms)}.")
    is_out_of_sample = ~comparison["against"].isin(list(in_sample_baselines))
    if (is_out_of_sample & (comparison["high"] < 0)).any() or is_biased:
        return Verdict(target, "unfavourable", reasons)
    if is_balanced and (comparison["low"] > 0).all() and not len(leaked_shares):
        return Verdict(target, "qualified" if suspect_terms else "favourable", reasons)
    return Verdict(target, "inconclusive", reasons)


def _get_leaked_shares(leakage: pd.DataFrame, target: str) -> pd.Series:
    """Return the flagged shares of texts that state the outcome of `target`."""
    is_target_check = leakage["check"].str.endswith(f"write out {target}")
    return leakage["share"][is_target_check & leakage["flagged"]]
