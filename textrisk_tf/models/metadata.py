"""The typed metadata that is saved with a model as JSON. It contains no claim text.

A model file stores `ScoringMetadata` and `TrainingMetadata` separately. In memory they are merged into one `Card`.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

from textrisk_tf.errors import InputError
from textrisk_tf.schema.grouping import MIN_SOURCES
from textrisk_tf.schema.model_schema import Schema

# Settings that name a column which scoring uses if the table has it.
OPTIONAL_ROLES = ("weight", "deductible", "limit")


class ClassLabels(TypedDict):
    """A classifier's labels, in the order of `Schema.targets`. The list is empty for a regressor."""

    labels: list[Any]


class TargetDistribution(TypedDict):
    """The fields of a target's predictive distribution, or None if none was fitted."""

    predictive: dict[str, Any] | None


class ScoringMetadata(TypedDict):
    """What scoring needs in addition to the graph and the schema. An export contains only this metadata.

    Attributes:
        settings: The column name, or None, for each of `OPTIONAL_ROLES`.
        classes: The class labels.
        mean_weight: The weight of a row that has no value in the weight column.
        targets: The predictive distribution by target.
    """

    settings: dict[str, str | None]
    classes: ClassLabels
    mean_weight: float
    targets: dict[str, TargetDistribution]


class HeldOutMetrics(TypedDict):
    """Metrics on rows that were used neither to train the model that predicted them nor to tune it."""

    rows: int
    deviance: float
    null_deviance: float
    actual: float
    expected: float
    actual_over_expected: float


class TargetMetadata(TypedDict):
    """The level, the distribution of predictions and the held-out metrics of one target."""

    family: str
    null_intercept: float
    mean_rate: float
    # Bands of λ for one unit of exposure, and the share of the training rows in each.
    rate_edges: list[float]
    rate_shares: list[float]
    balance_shift: float | None
    # Regressors only: the largest absolute λ of a training row, and whether it is for one unit of exposure.
    max_prediction: NotRequired[float]
    max_prediction_per_exposure: NotRequired[bool]
    # Expected over actual on the training rows, if the level was calibrated for new rows instead.
    optimism_load: NotRequired[float]
    held_out: NotRequired[HeldOutMetrics]
    large_losses: NotRequired[dict[str, Any]]
    # The share of censored claims, and the estimated share of all losses that are below their deductibles.
    bounds: NotRequired[dict[str, float]]
    # Stored in `ScoringMetadata`.
    predictive: NotRequired[dict[str, Any]]


class ClassMetadata(TypedDict):
    """A classifier's labels, its number of unlabeled rows and its held-out metrics."""

    # Stored in `ScoringMetadata`.
    labels: list[Any]
    unlabelled: int
    held_out: dict[str, float]


class TextMetadata(TypedDict):
    """A text column's summary statistics, and the packed hashes of its training texts."""

    profile: dict[str, float]
    hashes: str
    # The targets whose predictions do not depend on the text.
    unused_for: list[str]


class ComponentMetadata(TypedDict):
    """A component's weight for one target, and the out-of-fold deviance with and without the component."""

    target: str
    component: str
    weight: float
    deviance: float
    deviance_without: float


class ColumnProfile(TypedDict):
    """The training distribution of one column.

    Attributes:
        sources: The number of distinct groups or texts.
        design_effect: Kish's design effect, or None if it was not recorded.
        missing: The share of missing values. Quantities and texts only.
        edges: The band edges of a quantity's values or a text's lengths; empty if there were too few sources.
        shares: The share of the non-missing values in each band.
        recurring: The probabilities that a long and a short text also occur in another claim. Texts only.
        median_words: The median word count. Texts only.
    """

    sources: int
    design_effect: float | None
    missing: NotRequired[float]
    edges: NotRequired[list[float]]
    shares: NotRequired[list[float]]
    recurring: NotRequired[list[float]]
    median_words: NotRequired[float]


class RefitMetadata(TypedDict):
    """A refit's number of new rows, and by outcome the fields of its `Dislocation` on the fitted rows."""

    new_rows: int
    dislocation: dict[str, dict[str, float]]


class TrainingMetadata(TypedDict):
    """The description of a fit. Evaluation, monitoring and the report read it; scoring does not."""

    estimator: str
    settings: dict[str, Any]
    versions: dict[str, str]
    fingerprint: str
    rows: int
    # The column names of the training table, or their number if it had none.
    feature_names: list[str] | int
    columns: dict[str, str]
    split: str
    has_groups: bool
    min_sources: int
    row_hashes: str
    rows_hash: str
    # The `level_rewrite` with which `compute_row_hashes` reproduces the two entries above.
    row_hash_level_rewrite: list[str] | None
    # The probability that a new row equals a training row by chance.
    repeated_rows: float
    texts: dict[str, TextMetadata]
    targets: dict[str, TargetMetadata]
    components: list[ComponentMetadata]
    profiles: dict[str, ColumnProfile]
    classes: NotRequired[ClassMetadata]
    # The hash of the fitted weights, and whether the fit's results were dropped because the weights differ from them.
    weights_hash: NotRequired[str]
    weights_changed: NotRequired[bool]
    # From format 5: what a refit needs to know of the folds, and how this fit differs from its `init_model`.
    fold_count: NotRequired[int]
    row_record: NotRequired[str]
    refit: NotRequired[RefitMetadata]
    # The learners add the remaining keys. `trends` is the yearly increase of η, by column and target.
    trends: NotRequired[dict[str, dict[str, float]]]
    trend_half_widths: NotRequired[dict[str, dict[str, float]]]
    inferred_trends: NotRequired[list[str]]
    glm: NotRequired[dict[str, dict[str, Any]]]
    text_penalties: NotRequired[dict[str, float]]
    # By target, the number of trees of each fold.
    tree_counts: NotRequired[list[list[int]]]
    history: NotRequired[list[dict[str, Any]]]
    best_epoch: NotRequired[int]
    network_share: NotRequired[dict[str, float]]
    revisions: NotRequired[dict[str, str]]


class Card(TrainingMetadata):
    """The training metadata merged with the scoring metadata, as an estimator's `card_` returns it."""

    mean_weight: float


def is_estimator_card(card: Mapping[str, Any]) -> bool:
    """Return whether an estimator wrote `card`. A model from a builder has an empty or a user-defined card."""
    return {"estimator", "fingerprint", "targets"} <= card.keys()


def require_estimator_card(card: Mapping[str, Any], feature_name: str) -> None:
    """Raise an `InputError` unless an estimator wrote `card`. `feature_name` is the subject of the message."""
    if not is_estimator_card(card):
        raise InputError(
            f"{feature_name} needs the record of the training rows that an estimator's fit stores, and a builder's "
            "model has none. Fit the model with an estimator, such as HANRegressor, or with `textrisk fit`."
        )


def build_schema_card(schema: Schema) -> Card:
    """Return the card entries that follow from `schema` alone, for a model that no estimator fitted."""
    card = {
        "estimator": "Keras",
        "settings": dict.fromkeys((*OPTIONAL_ROLES, "group")),
        "feature_names": schema.columns,
        "has_groups": False,
        "min_sources": MIN_SOURCES,
        "texts": {text: {"unused_for": []} for text in schema.texts},
        "targets": {name: {"family": family} for name, family in zip(schema.targets, schema.families, strict=True)},
        "components": [],
    }
    return cast(Card, card | ({"classes": {"labels": list(schema.targets)}} if schema.label else {}))


def extract_scoring_metadata(card: Mapping[str, Any], schema: Schema) -> ScoringMetadata:
    """Return the entries of `card` that scoring needs, or neutral defaults if no estimator wrote it."""
    if not is_estimator_card(card):
        return ScoringMetadata(
            settings=dict.fromkeys(OPTIONAL_ROLES),
            classes={"labels": list(schema.targets) if schema.label else []},
            mean_weight=1.0,
            targets={name: {"predictive": None} for name in schema.targets},
        )
    return ScoringMetadata(
        # A classifier has no deductible or limit setting.
        settings={role: card["settings"].get(role) for role in OPTIONAL_ROLES},
        classes={"labels": card["classes"]["labels"] if schema.label else []},
        mean_weight=card["mean_weight"],
        targets={name: {"predictive": target.get("predictive")} for name, target in card["targets"].items()},
    )


def extract_training_metadata(card: Mapping[str, Any]) -> TrainingMetadata:
    """Return `card` without the entries that only scoring needs. `settings` stays complete, for the constructor."""
    if not is_estimator_card(card):
        return cast(TrainingMetadata, card)
    training = _drop_key(card, "mean_weight")
    training["targets"] = {name: _drop_key(target, "predictive") for name, target in card["targets"].items()}
    if "classes" in card:
        training["classes"] = _drop_key(card["classes"], "labels")
    return cast(TrainingMetadata, training)


def merge_metadata(scoring: ScoringMetadata, training: TrainingMetadata) -> Card:
    """Return the card from which `scoring` and `training` were extracted."""
    card: dict[str, Any] = dict(training)
    if is_estimator_card(card):
        card["mean_weight"] = scoring["mean_weight"]
        card["targets"] = {name: dict(target) for name, target in training["targets"].items()}
        for name, target in scoring["targets"].items():
            if target["predictive"] is not None:
                card["targets"][name]["predictive"] = target["predictive"]
        if "classes" in training:
            card["classes"] = {**scoring["classes"], **training["classes"]}
    return cast(Card, card)


def _drop_key(mapping: Mapping[str, Any], dropped_key: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key != dropped_key}
