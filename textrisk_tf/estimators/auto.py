"""The default regressor, an ensemble of all the components that need no download."""

from dataclasses import dataclass

from textrisk_tf.estimators import presets
from textrisk_tf.estimators.docstrings import with_inherited_arguments
from textrisk_tf.estimators.network_settings import NetworkSettings
from textrisk_tf.estimators.regressor import RiskRegressor
from textrisk_tf.text.backbones import Pretrained


@with_inherited_arguments
@dataclass(kw_only=True, eq=False, repr=False)
class TextRiskRegressor(NetworkSettings, RiskRegressor):
    """The default model: a GLM on the covariates and the n-grams, boosted trees and a HAN, stacked by cross-validation.

    It downloads nothing. Without a text it is the GLM and the trees.

    Args:
        backbone: The pretrained model for the component "bert", if `components` asks for that.

    Example:
        >>> from textrisk_tf.data import simulate_claims
        >>> claims = simulate_claims(600)
        >>> model = TextRiskRegressor(text="note", covariates=["region"], exposure="years", epochs=1, verbose=False)
        >>> model.fit(claims, "claims").components_["component"].tolist()
        ['linear', 'ngrams', 'trees', 'han']
    """

    kind = "TextRiskRegressor"
    presets = presets.AUTO

    backbone: Pretrained | None = None
