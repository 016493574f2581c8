"""An estimate of a model's predictions from its covariates alone, which needs no training data.

Blanking the texts would be biased, since the covariate effects were fitted jointly with them. Instead, a cross-fitted
random forest regresses the model's predictions on the covariates. It uses no outcomes.
"""

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.preprocessing import OneHotEncoder

from textrisk_tf.evaluation.baselines import predict_null_means
from textrisk_tf.evaluation.breakdowns import encode_row_sources
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.randomness import create_generator

_FOLD_COUNT = 5
_MIN_SOURCES = 100
_MAX_TRAINING_ROWS = 10_000
_MAX_TRAINING_ENTRIES = 500_000
_MAX_LEVELS = 30


def estimate_means_without_text(scored: ScoredTable, target_index: int) -> np.ndarray | None:
    """Return one target's expected outcomes given the covariates, or None if there are too few rows."""
    family = scored.families[target_index]
    exposure = scored.outcomes.exposure
    # The null model's variation, such as the offset, is removed before averaging and restored afterwards.
    null_eta = family.compute_eta_from_mean(predict_null_means(scored, target_index), exposure)
    null_eta -= null_eta.mean()
    rates = family.link.inverse(family.compute_eta_from_mean(scored.means[:, target_index], exposure) - null_eta)
    averaged = average_over_texts(scored, rates[:, None], slice(target_index, target_index + 1))
    if averaged is None:
        return None
    return family.link.inverse(family.link.link(averaged[:, 0]) + null_eta) * exposure


def average_over_texts(
    scored: ScoredTable, predictions: np.ndarray, target_slice: slice = slice(None)
) -> np.ndarray | None:
    """Return the mean of the `[rows, targets]` `predictions` given the covariates, or None if rows are too few."""
    volume = scored.outcomes.weight * scored.outcomes.exposure
    generator = create_generator("without text")
    source_ids = encode_row_sources(scored)
    weighted_source_ids = np.unique(source_ids[volume > 0])
    if len(weighted_source_ids) < _MIN_SOURCES:
        return None
    source_folds = np.zeros(source_ids.max() + 1, int)
    source_folds[weighted_source_ids] = generator.permutation(len(weighted_source_ids)) % _FOLD_COUNT
    features = _build_features(scored, target_slice)
    max_training_rows = min(_MAX_TRAINING_ROWS, _MAX_TRAINING_ENTRIES // predictions.shape[1])
    averaged = np.empty(predictions.shape)
    for fold_index in range(_FOLD_COUNT):
        validation_mask = source_folds[source_ids] == fold_index
        train_indices = generator.permutation(np.flatnonzero(~validation_mask & (volume > 0)))[:max_training_rows]
        forest = RandomForestRegressor(30, min_samples_leaf=10, max_features=0.5, random_state=0)
        forest.fit(features[train_indices], predictions[train_indices].squeeze(), volume[train_indices])
        averaged[validation_mask] = forest.predict(features[validation_mask]).reshape(-1, predictions.shape[1])
    return averaged


def _build_features(scored: ScoredTable, target_slice: slice) -> np.ndarray:
    """Return the encoded covariates and the prediction for an empty text, which summarizes their fitted effects."""
    blocks = [scored.predict_rates(overrides=dict.fromkeys(scored.schema.texts, ""))[:, target_slice]]
    blocks += [np.nan_to_num(scored.columns[numeric.name] - numeric.mean) for numeric in scored.schema.numeric]
    encoder = OneHotEncoder(max_categories=_MAX_LEVELS, sparse_output=False, dtype=np.float32)
    for category in scored.schema.categorical:
        level_indices = category.find_level_indices(scored.columns[category.name])
        blocks.append(encoder.fit_transform(level_indices[:, None]))
    return np.hstack([np.reshape(block, (len(scored), -1)) for block in blocks], dtype=np.float32)
