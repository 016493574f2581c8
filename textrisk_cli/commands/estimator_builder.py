"""Construction of the estimator that the options of `fit` and `backtest` describe."""

from argparse import Namespace
from pathlib import Path

from textrisk_tf import GLMRegressor, HANRegressor, InputError, RiskBERTRegressor, TextRiskClassifier, TextRiskRegressor
from textrisk_tf.estimators import RiskEstimator

_ESTIMATORS: dict[str, type[RiskEstimator]] = {
    "auto": TextRiskRegressor,
    "glm": GLMRegressor,
    "han": HANRegressor,
    "bert": RiskBERTRegressor,
}
_COLUMN_OPTIONS = ("exposure", "offset", "weight", "group", "time", "trend", "deductible", "limit", "censored")
_MODEL_OPTIONS = (
    "embeddings",
    "splitter",
    "backbone",
    "fine_tune",
    "bfloat16",
    "epochs",
    "checkpoint",
    "preset",
    "large_loss",
)


def build_estimator(options: Namespace, previous_kind: str | None = None) -> RiskEstimator:
    """Return the estimator that `options` describe. Raise `InputError` for an option that it does not take.

    An option that was not given leaves the estimator's default, which a refit replaces with the previous model's value.
    `previous_kind` is the class name of that model, which applies unless --model or --family implies another.
    """
    is_classifier = "multinomial" in (name.strip().lower() for name in options.family)
    if previous_kind == TextRiskClassifier.kind and not options.family:
        is_classifier = True
    previous_name = next((name for name, value in _ESTIMATORS.items() if value.kind == previous_kind), None)
    model_name = options.model or ("auto" if is_classifier else previous_name or _infer_model_name(options))
    if is_classifier and model_name != "auto":
        raise InputError(
            f"--model {model_name} does not apply to --family multinomial. Select its components with --component."
        )
    estimator = TextRiskClassifier() if is_classifier else _ESTIMATORS[model_name]()

    arguments = {name: getattr(options, name) for name in (*_MODEL_OPTIONS, *_COLUMN_OPTIONS)}
    arguments["monotone"] = _get_monotone_constraints(options) or None
    arguments["protected"] = options.protected or None
    arguments["family"] = None if is_classifier else options.family or None
    explicit_arguments = {name: value for name, value in arguments.items() if value is not None}
    for name in explicit_arguments.keys() - estimator.get_params().keys():
        flag = "increasing or --decreasing" if name == "monotone" else name.replace("_", "-")
        model_option = "--family multinomial" if is_classifier else f"--model {model_name}"
        raise InputError(f"--{flag} does not apply to {model_option}.")
    estimator.set_params(
        **explicit_arguments,
        covariates=options.covariate or None,
        categorical=options.categorical or None,
        numeric=options.numeric or None,
        text=options.text[0] if len(options.text) == 1 else options.text or None,
        components=_get_components(options),
        keep_copies_together=not options.split_copies,
        exclude_terms=_read_excluded_terms(options) or None,
        exclude_patterns=options.exclude_pattern or None,
        mask_personal_data=not options.no_mask_personal_data,
        mark_negation=not options.no_mark_negation,
        seed=options.seed,
    )
    return estimator


def _read_excluded_terms(options: Namespace) -> list[str]:
    """Return the --exclude-term values, followed by the non-blank lines of --exclude-terms-file."""
    path = options.exclude_terms_file
    try:
        lines = Path(path).read_text("utf-8-sig").splitlines() if path else []
    except UnicodeDecodeError as error:
        raise InputError(f"--exclude-terms-file '{path}' is not valid UTF-8. Save it in that encoding.") from error
    return [*options.exclude_term, *filter(None, map(str.strip, lines))]


def _get_monotone_constraints(options: Namespace) -> dict[str, int]:
    for name in set(options.increasing) & set(options.decreasing):
        raise InputError(f"Column '{name}' cannot be both --increasing and --decreasing.")
    return dict.fromkeys(options.increasing, 1) | dict.fromkeys(options.decreasing, -1)


def get_expected_columns(options: Namespace) -> list[str]:
    """Return the name of every column that `options` refer to."""
    return [
        *options.target,
        *options.covariate,
        *options.categorical,
        *options.numeric,
        *options.text,
        *options.protected,
        *_get_monotone_constraints(options),
        *filter(None, (getattr(options, name) for name in _COLUMN_OPTIONS)),
    ]


def _get_components(options: Namespace) -> list[str] | None:
    """Return the --component names, with "bert" if --fine-tune implies it; None for the model's default."""
    if options.component and options.fine_tune and "bert" not in options.component:
        return [*options.component, "bert"]
    return options.component or None


def _infer_model_name(options: Namespace) -> str:
    """Return the --model value that the other options imply."""
    if options.fine_tune or options.bfloat16:
        return "bert"
    if options.component:
        return "auto"
    if not options.text:
        return "glm"
    if options.backbone:
        return "bert"
    return "han" if options.preset or options.embeddings or options.splitter else "auto"
