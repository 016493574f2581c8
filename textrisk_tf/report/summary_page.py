"""The text of the report's first page, which addresses non-specialists."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from textrisk_tf.display.number_formatting import format_number, format_percent
from textrisk_tf.errors import format_count
from textrisk_tf.evaluation.classification import ClassEvaluation
from textrisk_tf.evaluation.config import ESTIMATED_WITHOUT_TEXT, is_text_used
from textrisk_tf.evaluation.evaluation import Evaluation
from textrisk_tf.evaluation.regression import TargetEvaluation
from textrisk_tf.evaluation.wording.phrases import add_quotes, join_with_and
from textrisk_tf.explain.drivers import compute_column_importances
from textrisk_tf.families import Family, get_family
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.report.backtest_section import describe_backtest
from textrisk_tf.report.fairness_summary import describe_fairness
from textrisk_tf.serialization.remarks import WEIGHTS_CHANGED_REMARK, format_remarks

_MAX_LISTED_COVARIATES = 8
_MAX_LISTED_DRIVERS = 5
_MAX_LISTED_TERMS = 4
_MIN_DRIVER_SHARE = 0.005
_MIN_SUPPORTED_TERMS = 5
_REVIEWED_SHARE = 0.1
_REGRESSION_GLOSSARY = (
    "Deviance measures error, so lower is better. The null model predicts the {average}. Actual over expected "
    "is 1 when the predictions add up to the outcomes. A favourable verdict needs a clear gain over every baseline, "
    "totals that match, and no text that gives the outcome away."
)
_CLASSIFICATION_GLOSSARY = (
    "Log loss measures the error of the probabilities, so lower is better. The null model gives each class its share "
    "in {rows}. A favourable verdict needs a clear gain over every baseline, and a model that is right as often as "
    "its probabilities say."
)
_QUALIFIED_GLOSSARY = "A qualified one meets those conditions, but has terms that someone must review."


@dataclass
class TargetSummary:
    """The summary of one target. `explained` and `drivers` map chart labels to shares."""

    name: str
    explained: dict[str, float]
    text_gain: str
    drivers: dict[str, float]
    terms: str
    fairness: str


@dataclass
class Summary:
    """The content of the first page."""

    model: str
    data: str
    findings: list[str]
    glossary: str
    targets: list[TargetSummary]
    limitations: list[str]


def build_summary(
    scored: ScoredTable, evaluation: Evaluation, predictors: pd.DataFrame | None, backtests: dict[str, pd.DataFrame]
) -> Summary:
    """Build the first page. `predictors` is the table of `risk_predictors`, or None for a model without text."""
    importances = compute_column_importances(scored)
    target_summaries = []
    limitations = [WEIGHTS_CHANGED_REMARK] if scored.model.card_.get("weights_changed") else []
    limitations += evaluation.cautions
    for name, target in evaluation.targets.items():
        terms = None if predictors is None else select_target_terms(scored, predictors, name)
        is_driver = (importances["target"] == name) & (importances["share"] >= _MIN_DRIVER_SHARE)
        drivers = importances[is_driver].head(_MAX_LISTED_DRIVERS)
        driver_shares = dict(zip(drivers["column"], drivers["share"], strict=True))
        explained, text_gain = _describe_text_gain(scored, name, target)
        target_summaries.append(
            TargetSummary(
                name, explained, text_gain, driver_shares, _describe_terms(target, terms), describe_fairness(target)
            )
        )
        if terms is None or terms.empty:
            continue
        supported_count = terms["supported"].sum()
        if supported_count < _MIN_SUPPORTED_TERMS:
            quantifier = f"only {supported_count}" if supported_count else "none"
            limitations.append(
                f"These rows support {quantifier} of the {len(terms):,} terms tested for "
                f"{name}, so they say little of what single words do."
            )
    for name, lines in collect_remarks(scored).items():
        prefix = f"{name}: " if len(scored.schema.outcomes) > 1 else ""
        limitations += [prefix + line for line in lines]
    if evaluation.time is None and not backtests:
        limitations.append("No dates were given (--time), so nothing here shows whether the model holds over time.")
    findings = [line for name, target in evaluation.targets.items() for line in _iter_findings(name, target)]
    findings += [describe_backtest(name, periods) for name, periods in backtests.items()]
    is_qualified = any(target.verdict.word == "qualified" for target in evaluation.targets.values())
    glossary = _CLASSIFICATION_GLOSSARY if scored.schema.label else _REGRESSION_GLOSSARY
    if scored.has_training_record:
        glossary = glossary.format(average="training average", rows="training")
    else:
        glossary = glossary.format(average="average of these rows", rows="these rows")
    return Summary(
        model=_describe_model(scored),
        data=_describe_data(scored, evaluation),
        findings=findings,
        glossary=f"{glossary} {_QUALIFIED_GLOSSARY}" if is_qualified else glossary,
        targets=target_summaries,
        limitations=limitations,
    )


def collect_remarks(scored: ScoredTable) -> dict[str, list[str]]:
    """Return the card's remarks on trends, large losses, bounds and unused texts, by outcome."""
    # A classifier has one outcome, and all its classes have the same remarks.
    return {
        outcome: format_remarks(scored.model.card_, target)
        for outcome, target in zip(scored.schema.outcomes, scored.schema.targets, strict=False)
    }


def select_used_texts(scored: ScoredTable) -> list[str]:
    """Return the text columns that contribute to the predictions of at least one target."""
    texts = scored.model.card_["texts"]
    return [text for text in scored.schema.texts if set(scored.schema.targets) - set(texts[text]["unused_for"])]


def select_target_terms(scored: ScoredTable, predictors: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the rows of `predictors` for the outcome `name`, which for a classifier are all of them."""
    return predictors if scored.schema.label else predictors[predictors["target"] == name]


def describe_term_count(terms: pd.DataFrame) -> str:
    """Return a sentence on how many of one target's tested `terms` are supported."""
    if terms.empty:
        return "The model uses no term that can be listed."
    supported_count = int(terms["supported"].sum())
    sentence = f"The outcomes support {supported_count or 'none'} of the {format_count(len(terms), 'term')} tested."
    if supported_count >= _MIN_SUPPORTED_TERMS:
        return sentence
    return (
        f"{sentence} That is few: the text may still help as a whole, but it takes more rows to single out its words."
    )


def _describe_model(scored: ScoredTable) -> str:
    schema = scored.schema
    covariates = schema.covariates
    if len(covariates) > _MAX_LISTED_COVARIATES:
        omitted_count = len(covariates) - _MAX_LISTED_COVARIATES + 1
        covariates = [*covariates[: _MAX_LISTED_COVARIATES - 1], f"{omitted_count} more"]
    inputs = []
    if texts := select_used_texts(scored):
        inputs.append(f"the text of {join_with_and(map(add_quotes, texts))}")
    if covariates:
        inputs.append(f"the covariate{'s' if len(covariates) > 1 else ''} {join_with_and(covariates)}")
    if schema.offset:
        inputs.append(f"the offset {schema.offset}")
    outcomes = join_with_and(
        f"{name} ({_describe_outcome_type(family, len(schema.targets))})"
        for name, family in zip(schema.outcomes, scored.families, strict=False)
    )
    input_clause = f" from {' and '.join(inputs)}" if inputs else ""
    exposure_clause = f", in proportion to {schema.exposure}" if schema.exposure else ""
    return f"The model predicts {outcomes}{input_clause}{exposure_clause}."


def _describe_outcome_type(family: Family, target_count: int) -> str:
    if family.has_classes:
        return f"one of {target_count:,} classes"
    return "a probability" if family.is_bounded else "a count" if family.is_count else "an amount"


def _describe_data(scored: ScoredTable, evaluation: Evaluation) -> str:
    test_data = format_count(evaluation.rows, "row")
    if evaluation.time and evaluation.period:
        preposition = "from " if " to " in evaluation.period else ""
        test_data += f", with {add_quotes(evaluation.time)} {preposition}{evaluation.period}"
    if not scored.has_training_record:
        return f"It was trained with Keras, on rows that it does not record. It is tested here on {test_data}."
    training_data = format_count(scored.model.card_["rows"], "row")
    time = scored.schema.quantities.get(evaluation.time or "")
    if time and time.bounds:
        training_data += f", with {add_quotes(time.name)} from {' to '.join(map(time.format_value, time.bounds))}"
    return f"It was fitted on {training_data}. It is tested here on {test_data}."


def _iter_findings(name: str, target: TargetEvaluation | ClassEvaluation) -> Iterator[str]:
    if isinstance(target, ClassEvaluation):
        metrics = target.measures.set_index("measure")["value"].map(format_percent)
        top_three = (
            f", and among its likeliest three in {metrics['top_3_accuracy']}" if len(target.by_class) > 3 else ""
        )
        yield f"The right class is the model's first choice in {metrics['accuracy']} of rows{top_three}."
        yield target.automation_answer
    elif target.triage is not None:
        metrics = target.triage[target.triage["top"] == _REVIEWED_SHARE].set_index("measure")["value"].dropna()
        if "recall" in metrics:
            positives = (
                f"the cases of {add_quotes(name)}"
                if target.threshold is None
                else f"those with {name} above {format_number(target.threshold)}"
            )
            cost = f", and {format_percent(metrics['cost'])} of the total" if "cost" in metrics else ""
            yield (
                f"Reviewing the {_REVIEWED_SHARE:.0%} of rows with the highest predictions finds "
                f"{format_percent(metrics['recall'])} of {positives}{cost}."
            )


def _describe_text_gain(
    scored: ScoredTable, name: str, target: TargetEvaluation | ClassEvaluation
) -> tuple[dict[str, float], str]:
    """Return the shares of the null deviance that are explained with and without the text, and a sentence on them."""
    if target.text_gain is None or pd.isna(target.text_gain["explained_low"][0]):
        if is_text_used(scored, name):
            return {}, "There are too few rows to tell."
        return {}, "Nothing: no text is used for this."
    gain = target.text_gain.iloc[0]
    null_deviance = target.comparison["rival_deviance"][0]
    explained = {"with the text": 1 - gain["deviance"] / null_deviance}
    low = gain["explained_low"]
    high = gain["explained_high"]
    change = f"{'lowers' if gain['gain'] >= 0 else 'raises'} the error by {abs(gain['explained']):.0%}"
    interval = f"({low:.0%} to {high:.0%})" if gain["gain"] >= 0 else f"({-high:.0%} to {-low:.0%})"
    caveat = "" if low > 0 or high < 0 else ", which could be chance"
    if gain["against"] == "null":
        return explained, f"The model has no covariates. The text {change} {interval} from the null model's{caveat}."
    covariate_share = 1 - gain["rival_deviance"] / null_deviance
    qualifier = "an estimated " if gain["against"] == ESTIMATED_WITHOUT_TEXT else ""
    return {"covariates alone": covariate_share} | explained, (
        f"The covariates alone remove {qualifier}{covariate_share:.0%} of the null model's error, and with the text "
        f"{explained['with the text']:.0%}. So the text {change} {interval}{caveat}."
    )


def _describe_terms(target: TargetEvaluation | ClassEvaluation, terms: pd.DataFrame | None) -> str:
    if terms is None:
        return ""
    supported = terms[terms["supported"]]
    if isinstance(target, ClassEvaluation):
        top_terms = supported.groupby("target")["term"].first().reindex(target.by_class["class"]).dropna()
        phrases = [f"{add_quotes(term)} points to {label}" for label, term in top_terms.head(_MAX_LISTED_TERMS).items()]
        return f"For example, {join_with_and(phrases)}." if phrases else ""
    is_positive = supported["multiplier"] > (0 if get_family(target.family).is_additive else 1)
    sentences = []
    for opening, selected in (
        ("Predictions rise", supported[is_positive]),
        ("They fall" if is_positive.any() else "Predictions fall", supported[~is_positive]),
    ):
        if len(selected):
            listed_terms = join_with_and(map(add_quotes, selected["term"].head(_MAX_LISTED_TERMS)))
            sentences.append(f"{opening} with {listed_terms}.")
    return " ".join(sentences)
