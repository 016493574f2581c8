"""The arguments that every estimator takes, and the presets that supply the other defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(kw_only=True, eq=False, repr=False)
class CommonSettings:
    """Column names and the validation split.

    Args:
        text: The name of the text column, or several names. Each text column has a separate vocabulary.
        covariates: Rating factors. Numbers, dates and durations are quantities, and anything else is categorical.
        categorical: Covariates whose numbers are codes.
        numeric: Covariates that are quantities although they look like codes or dates, such as "007".
        trend: A column of dates or years. It gets a log-linear trend that continues beyond the data.
        protected: Columns such as sex or age whose effects no word or covariate may earn as a proxy. Fitting controls
            for them, and scoring never reads them, even if `covariates` names them.
        components: The terms whose weighted sum is the linear predictor η, from "linear", "ngrams", "trees", "han"
            and "bert".
        weight: A column of weights, such as the claims behind an average, instead of `sample_weight`.
        group: A column of groups, such as policies or claimants, whose rows stay on one side of the validation split.
        time: A column of dates or years, so that the latest rows are the ones held out.
        n_splits: The number of folds in which each component is fitted, from 1 to 15. With 1 there is a single holdout,
            as there always is for a fine-tuned backbone and a paper's preset.
        validation_fraction: The share of rows that select no setting and give the held-out results, unless
            `validation_data` is given.
        keep_copies_together: Whether rows with the same text stay on one side of the split.
        min_sources: A term is learned only if it occurs in this many groups, or else distinct texts. By default 5.
        exclude_terms: Words and phrases to remove from every text before any component reads it.
        exclude_patterns: RE2 patterns to remove likewise, such as an e-mail footer.
        mask_personal_data: Whether to remove e-mail addresses, telephone numbers, URLs and people's names, and
            to store a category level with fewer than `min_sources` rows or groups as a digest.
        mark_negation: Whether a negated word, as in "no fracture", is another term than the affirmed one.
        seed: The seed for the folds, the trees and the networks. The same seed gives the same model, in any order of
            the rows, on the same CPU and library versions.
        verbose: Whether to print how columns were read, progress and the held-out results. They are logged at
            level INFO under "textrisk_tf" in any case, and are not printed if you have configured a handler for them.
    """

    text: str | Sequence[str] | None = None
    covariates: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    numeric: Sequence[str] | None = None
    trend: str | None = None
    protected: Sequence[str] | None = None
    components: Sequence[str] | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    n_splits: int = 5
    validation_fraction: float = 0.1
    keep_copies_together: bool = True
    min_sources: int | None = None
    exclude_terms: Sequence[str] | None = None
    exclude_patterns: Sequence[str] | None = None
    mask_personal_data: bool = True
    mark_negation: bool = True
    seed: int = 0
    verbose: bool = True


@dataclass(kw_only=True, eq=False, repr=False)
class RegressionSettings(CommonSettings):
    """The additional arguments of the regressors.

    Args:
        monotone: By numeric covariate, 1 if the prediction may only rise with them and -1 if it may only fall.
        family: One family for all targets, or one for each. By default Poisson, which is rejected for amounts.
        exposure: The column that the prediction λ is proportional to.
        offset: A column added to η, such as the log of today's tariff.
        preset: "paper" for the published model; arguments that you set still apply.
        deductible: The column below which a loss is never reported. The target is the ground-up loss.
        limit: The column of the largest covered ground-up losses. A loss at its limit is known only to have reached it.
        censored: A column that marks further losses whose amount is only a lower bound.
        large_loss: An amount at which losses are capped for the fit; their excess returns as a load. "none" fits the
            amounts as they are, even if one claim is over a third of the total.
    """

    monotone: Mapping[str, int] | None = None
    family: str | Sequence[str] | None = None
    exposure: str | None = None
    offset: str | None = None
    preset: str | None = None
    deductible: str | None = None
    limit: str | None = None
    censored: str | None = None
    large_loss: float | str | None = None


@dataclass(frozen=True)
class Preset:
    """The defaults of one kind of model.

    Attributes:
        components: The names of the default components of η.
        learner_settings: Each learner's default arguments, by component name. Estimator arguments take precedence.
        use_curves: Whether a numeric covariate gets a piecewise linear curve instead of one slope.
        output_attention: Whether the model also outputs tokens and attention weights.
        is_published: Whether it reproduces a paper's model: fixed components, every term kept, and no balance shift.
        use_spacy: Whether spaCy splits the texts into sentences and tokens.
        use_sklearn_tokenizer: Whether the texts are tokenized with scikit-learn's pattern.
    """

    components: tuple[str, ...]
    learner_settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    use_curves: bool = True
    output_attention: bool = True
    is_published: bool = False
    use_spacy: bool = False
    use_sklearn_tokenizer: bool = False


def apply_overrides[Settings: Any](defaults: Settings, **overrides: Any) -> Settings:
    """Return a copy of the dataclass `defaults` with the `overrides` that are not None."""
    return replace(defaults, **{name: value for name, value in overrides.items() if value is not None})
