"""The regressor on a pretrained transformer."""

from dataclasses import dataclass

from textrisk_tf.dataset.fit_settings import Preset
from textrisk_tf.estimators import presets
from textrisk_tf.estimators.docstrings import with_inherited_arguments
from textrisk_tf.estimators.network_settings import NetworkSettings
from textrisk_tf.estimators.regressor import RiskRegressor
from textrisk_tf.text.backbones import Pretrained


@with_inherited_arguments
@dataclass(kw_only=True, eq=False, repr=False)
class RiskBERTRegressor(NetworkSettings, RiskRegressor):
    """Generalized semantic regression: a pretrained BERT's encoding of the text, and the covariates, into a GLM head.

    Each distinct text is encoded once and the head is fitted on the results. Fine-tuning continues from that fit, and
    `epochs`, `batch_size`, `learning_rate` and `patience` are its settings. The paper's preset has one stage only.
    Except in that preset, the network is stacked with a ridge GLM on words and word pairs.

    Args:
        backbone: An encoder such as BERT, RoBERTa, MPNet or ModernBERT: a KerasNLP preset, an hf:// name, a directory
            or a `keras_nlp` backbone. By default all-MiniLM-L6-v2. An hf:// name may end in `@REVISION`, a branch, tag
            or commit hash; `card_["revisions"]` records the commit that was used.
        tokenizer: For a `keras_nlp` backbone, which holds none: a `keras_nlp` tokenizer or its preset.
        fine_tune: Whether the backbone learns too.
        trained_layers: How many of its top layers do; by default 2, or all with the embeddings in the paper's preset.
        backbone_rate: Their learning rate, reached after a warm-up of a tenth of an epoch.
        mixed_precision: Whether they compute in float16 while they learn; by default, if there is a GPU and the
            backbone is a BERT, DistilBERT, RoBERTa or XLM-RoBERTa. The others compute in float32 only.
        head: "tanh" for the paper's hidden layer, or "linear" for a GLM on the embedding.
        token_pooling: How a segment's tokens become one vector: "mean", "max", "cls" or "pooler". By default it is a
            sentence-transformers model's own, or else "mean".
        segments: Whether a text is read in "windows" of equal length, the default, or in "sentences".
        segment_pooling: How the segments become one vector: by "attention", the default, or as their "mean".
        window: The most tokens in a segment; by default a sentence-transformers model's own, or else 256.
        prompt: Words put before every segment, such as "query: "; by default the backbone's own, if it has any.
        bfloat16: Whether the backbone's matrix products are rounded to bfloat16, in fitting and in the saved model. Ask
            for it only if the processors that will score have AVX512-BF16 or AMX; others gain nothing.

    Example:
        >>> from textrisk_tf.data import simulate_claims
        >>> bert = RiskBERTRegressor(text="note", epochs=2, verbose=False).fit(simulate_claims(100), "claims")
        >>> bert.predict(["The van overturned."]).shape
        (1,)
    """

    kind = "RiskBERTRegressor"
    presets = presets.BERT
    needs_text = True

    backbone: Pretrained | None = None
    tokenizer: Pretrained | None = None
    fine_tune: bool = False
    trained_layers: int | None = None
    backbone_rate: float | None = None
    mixed_precision: bool | None = None
    head: str = "tanh"
    token_pooling: str | None = None
    segments: str | None = None
    segment_pooling: str | None = None
    window: int | None = None
    prompt: str | None = None
    bfloat16: bool = False

    def _count_splits(self, preset: Preset) -> int:
        return 1 if self.fine_tune else super()._count_splits(preset)
