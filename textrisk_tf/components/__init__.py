"""The additive components of the linear predictor η. Each has a Keras layer, and a learner that fits it."""

from collections.abc import Mapping

from textrisk_tf.components.base import Component, Learner
from textrisk_tf.components.linear.learner import LinearLearner
from textrisk_tf.components.neural.bert_learner import BertLearner
from textrisk_tf.components.neural.han_learner import HANLearner
from textrisk_tf.components.ngrams.learner import NGramLearner
from textrisk_tf.components.trees.learner import TreeLearner
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit

# In fitting order: a learner can require only the components listed before it.
LEARNERS: dict[str, type[Learner]] = {
    "ngrams": NGramLearner,
    "linear": LinearLearner,
    "trees": TreeLearner,
    "bert": BertLearner,
    "han": HANLearner,
}

__all__ = ["LEARNERS", "Component", "Learner", "fit_components"]


def fit_components(dataset: Dataset, learners: Mapping[str, Learner]) -> dict[str, ComponentFit]:
    """Run `learners` in order, each on top of the components that it requires, and return the fits by name."""
    fits: dict[str, ComponentFit] = {}
    for name, learner in learners.items():
        if name not in fits:
            fits |= learner.fit(dataset, {key: fits[key] for key in learner.requires if key in fits})
    return fits
