"""The hierarchical attention network regressor."""

from dataclasses import dataclass, replace

from textrisk_tf.dataset.fit_settings import Preset
from textrisk_tf.errors import require_choice
from textrisk_tf.estimators import presets
from textrisk_tf.estimators.docstrings import with_inherited_arguments
from textrisk_tf.estimators.network_settings import NetworkSettings
from textrisk_tf.estimators.regressor import RiskRegressor


@with_inherited_arguments
@dataclass(kw_only=True, eq=False, repr=False)
class HANRegressor(NetworkSettings, RiskRegressor):
    """A hierarchical attention network on a text, with covariates, exposure and offset.

    Except in the paper's preset, the network is stacked with a ridge GLM on words and word pairs.

    Args:
        n_splits: By default 1, for one network. With more, each fold has its own, which takes that many times as long.
        embeddings: A spaCy pipeline's name or directory, or a GloVe text file, for frozen word vectors. By default
            they are learned; the paper's preset uses en_core_web_lg.
        splitter: "graph", so that the model takes raw text, or "spacy", as in the paper's preset.
        embedding_width: The size of a learned word vector.
        word_units: The LSTM's units in each direction, over the words of a sentence.
        sentence_units: The same over the sentences of a text.

    Example:
        >>> from textrisk_tf.data import simulate_claims
        >>> han = HANRegressor(text="note", components=["han"], epochs=1, verbose=False)
        >>> han.fit(simulate_claims(200), "claims").attention(["The van overturned."])["tokens"].to_list()
        [[b'The', b'van', b'overturned', b'.']]
    """

    kind = "HANRegressor"
    presets = presets.HAN
    needs_text = True

    n_splits: int = 1
    embeddings: str | None = None
    splitter: str | None = None
    embedding_width: int | None = None
    word_units: int | None = None
    sentence_units: int | None = None

    def _get_preset(self) -> Preset:
        require_choice("splitter", self.splitter, (None, "graph", "spacy"))
        preset = super()._get_preset()
        return replace(preset, use_spacy=self.splitter == "spacy") if self.splitter else preset
