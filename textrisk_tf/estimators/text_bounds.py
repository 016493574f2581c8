"""Measurement of the training texts, and of the range of their effect on η."""

from collections.abc import Mapping

import numpy as np

from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit, Weights
from textrisk_tf.ensemble.stacking import COVARIATE_COMPONENTS
from textrisk_tf.models.training_range import TextBounds, compute_text_statistics
from textrisk_tf.text.pipeline import TextPipeline

# In units of `Family.compute_eta_scale`.
_ETA_MARGIN = np.log(1.5)
_WORD_COUNT_FACTOR = 1.5
_WORD_COUNT_MARGIN = 5
# A quantile, because the maximum would be set by one text in another language.
_UNKNOWN_SHARE_QUANTILE = 0.99
# The fraction of the remaining words that may be unknown too, since the vocabulary was built from the training texts.
_UNKNOWN_SHARE_MARGIN = 0.2


def fit_text_bounds(dataset: Dataset, fits: Mapping[str, ComponentFit], weights: Weights) -> TextBounds | None:
    """Return the bounds of the fitted rows, or None if no active component reads a text through the pipeline."""
    component_names = [name for name in fits if name not in COVARIATE_COMPONENTS and weights[name].any()]
    if not (component_names and dataset.schema.texts and isinstance(dataset.tokenizer, TextPipeline)):
        return None
    fit_indices = dataset.splits.fit_indices
    eta = np.sum([weights[name] * fits[name].etas.final[fit_indices] for name in component_names], axis=0)
    margins = _ETA_MARGIN * dataset.compute_eta_scales()

    max_word_counts = {}
    max_unknown_shares = {}
    is_outlier = np.zeros(len(fit_indices), bool)
    for text in dataset.schema.texts:
        if not any(np.any(fits[name].layer.uses_text(text)) for name in component_names):
            continue
        statistics = [compute_text_statistics(batch, text) for batch in dataset.features.iter_batches()]
        word_counts, unknown_shares = np.concatenate(statistics, axis=1)[:, fit_indices]
        max_word_counts[text] = float(_WORD_COUNT_FACTOR * word_counts.max() + _WORD_COUNT_MARGIN)
        high_share = float(np.quantile(unknown_shares, _UNKNOWN_SHARE_QUANTILE))
        max_unknown_shares[text] = high_share + _UNKNOWN_SHARE_MARGIN * (1 - high_share)
        is_outlier |= unknown_shares > max_unknown_shares[text]
    return TextBounds(
        component_names=component_names,
        min_eta=(eta.min(axis=0) - margins).tolist(),
        max_eta=(eta.max(axis=0) + margins).tolist(),
        max_word_counts=max_word_counts,
        max_unknown_shares=max_unknown_shares,
        training_outlier_share=float(is_outlier.mean()),
    )
