"""The constants of the fitting algorithm. docs/models.md explains the method, and solvers keep their own tolerances."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StackingConfig:
    """The combination of the components.

    Attributes:
        prior_scale: The prior standard deviation of a weight around its share in an equal mix.
        min_effect: A component is dropped if its weighted η has a smaller standard deviation, which is about the
            relative change of a typical prediction.
        max_eta_values: The number of rows times classes on which the weights are fitted.
        bootstrap_draws: The number of resamples that decide how much each candidate setting counts.
        bootstrap_buckets: The number of hash buckets of units that are resampled.
    """

    prior_scale: float = 0.15
    min_effect: float = 0.005
    max_eta_values: int = 200_000
    bootstrap_draws: int = 500
    bootstrap_buckets: int = 512


@dataclass(frozen=True)
class RefitConfig:
    """A refit from `init_model`. Its other steps are the share of the rows that have changed.

    Attributes:
        trust_radius: The η of the GLM, of the trees and of a network each change by at most this root mean square,
            times the square root of that share.
        max_epochs: The number of passes of a network over the new rows.
        max_correction_steps: The number of steps that add effects which the ensemble misses.
    """

    trust_radius: float = 0.1
    max_epochs: int = 2
    max_correction_steps: int = 50


@dataclass(frozen=True)
class CredibilityConfig:
    """The shrinkage of the covariates. A ridge strength is in rows of information.

    Attributes:
        slope_strength: The strength on a slope, which only keeps its estimate finite.
        trend_strength: The same for a trend.
        prior_scale: The size that the coefficients of levels and curves are expected to have.
        prior_count: The number of coefficients that this expectation counts as.
        multipliers: The candidate factors on the empirical Bayes strengths, for rows that are not independent.
        yearly_rate_scale: The prior standard deviation of an inferred trend's yearly rate.
    """

    slope_strength: float = 1.0
    trend_strength: float = 1e-3
    prior_scale: float = 0.3
    prior_count: float = 10.0
    multipliers: tuple[float, ...] = (1, 4, 16, 64, 256, 1024)
    yearly_rate_scale: float = 0.1


@dataclass(frozen=True)
class RidgeConfig:
    """The shrinkage of the n-grams.

    Attributes:
        strengths: The candidate ridge strengths, in rows of information, from the strongest.
        reweighting_floor: Added to a term's relative squared coefficient, which divides its strength in a second pass.
        relevance_smoothing: For outcomes from 0 to 1, the rows that smooth a term's log-count ratio.
        relevance_floor: Added to the square of that ratio, whose root divides the term's strength in the first pass.
        tfidf_confidence: The share of resamples in which TF-IDF must beat log counts, whose multipliers are the same in
            any text. This is the one-standard-error rule.
        subword_scale: The prior size of a subword's effect, relative to a term's.
    """

    strengths: tuple[float, ...] = tuple(10 ** (exponent / 2) for exponent in range(5, -6, -1))
    reweighting_floor: float = 0.05
    relevance_smoothing: float = 20.0
    relevance_floor: float = 0.3
    tfidf_confidence: float = 0.84
    subword_scale: float = 0.6


@dataclass(frozen=True)
class BoostingConfig:
    """The trees.

    Attributes:
        max_rounds: The maximum number of trees in each fold.
        interval: The number of rounds between two validations.
        patience: The number of rounds without improvement before early stopping.
        learning_rate: The shrinkage of each tree, up to `base_row_count` rows.
        base_row_count: Above this, the learning rate grows with the root of the row count, up to threefold.
        min_child_weight: The minimum Hessian of a leaf, in average rows.
        l2_regularization: The ridge penalty on leaf values, in average rows.
        feature_fraction: The fraction of the features that each split considers.
        max_text_features: The number of term and context features that each fold selects.
        amount_weights: The prior weights of the forest on amounts and of that on their roots. On the log scale, a root
            keeps all of an effect on frequency and half of an effect on severity.
        amount_prior_scale: The prior standard deviation of those two weights.
        correction_weight: The weight of the forest that corrects the GLM, relative to the forest that stands alone.
        min_feature_rows: The number of rows in which a term or a context must occur.
        min_class_rows: The number of rows that a class needs to get trees.
        max_classes: The number of classes that get trees, from the most frequent.
    """

    max_rounds: int = 600
    interval: int = 5
    patience: int = 20
    learning_rate: float = 0.1
    base_row_count: int = 12_000
    min_child_weight: float = 5.0
    l2_regularization: float = 20.0
    feature_fraction: float = 0.4
    max_text_features: int = 1200
    amount_weights: tuple[float, float] = (0.3, 1.0)
    amount_prior_scale: float = 0.5
    correction_weight: float = 0.7
    min_feature_rows: int = 10
    min_class_rows: int = 20
    max_classes: int = 25


@dataclass(frozen=True)
class TrainingConfig:
    """One training stage of a network.

    Attributes:
        epochs: The maximum number of epochs.
        batch_size: The number of rows in a step.
        learning_rate: The initial learning rate of all variables outside a pretrained backbone.
        weight_decay: AdamW's weight decay, for matrices only.
        decay_factor: The multiplier of the learning rate after each `decay_patience` epochs without improvement.
        decay_patience: See `decay_factor`.
        patience: The number of epochs without improvement before early stopping.
        min_steps: The number of steps before early stopping or decay, since a new network can start with a plateau.
        warmup_steps: The number of steps of linear learning rate warmup.
        optimizer: "adamw" or "sgd".
        averaged_epochs: The window, in epochs, of the moving average of the weights that is validated and kept. 0
            disables averaging.
        scales_losses: Whether each target's loss is divided by its running dispersion, so that a noisy target cannot
            dominate the others. Gradients then have a known magnitude, and are clipped.
        backbone_rate: The initial learning rate of a pretrained backbone's variables.
        sorts_by_length: Whether a batch holds texts of similar length, for encoders that pad.
        mixed_precision: Whether the backbone computes in float16 during training.
    """

    epochs: int = 30
    batch_size: int = 16
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    decay_factor: float = 0.5
    decay_patience: int = 2
    patience: int = 5
    min_steps: int = 0
    warmup_steps: int = 0
    optimizer: str = "adamw"
    averaged_epochs: float = 1.0
    scales_losses: bool = True
    backbone_rate: float = 0.0
    sorts_by_length: bool = False
    mixed_precision: bool = False


STACKING = StackingConfig()
REFIT = RefitConfig()
CREDIBILITY = CredibilityConfig()
RIDGE = RidgeConfig()
BOOSTING = BoostingConfig()
CONVOLUTIONAL_HAN_TRAINING = TrainingConfig(epochs=20, learning_rate=5e-3, weight_decay=0.1, patience=2, min_steps=200)
RECURRENT_HAN_TRAINING = TrainingConfig(epochs=20, learning_rate=3.5e-3, weight_decay=0.07, patience=3)
BERT_HEAD_TRAINING = TrainingConfig(epochs=60, learning_rate=1e-3, weight_decay=1.0, patience=6)
BERT_FINE_TUNING = TrainingConfig(
    epochs=3,
    batch_size=32,
    learning_rate=3e-4,
    backbone_rate=1e-4,
    decay_patience=1,
    averaged_epochs=0.3,
    sorts_by_length=True,
)
