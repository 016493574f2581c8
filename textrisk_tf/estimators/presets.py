"""Each estimator's default components and learner settings, and those of `preset="paper"`."""

from textrisk_tf.dataset.fit_settings import Preset
from textrisk_tf.ensemble.hyperparameters import TrainingConfig
from textrisk_tf.layers.bert_encoder import PAPER_BERT
from textrisk_tf.layers.han_encoder import PAPER_HAN, HANSettings
from textrisk_tf.text.backbones import PAPER_BACKBONE

PAPER_HAN_TRAINING_CONFIG = TrainingConfig(
    epochs=100,
    batch_size=8,
    learning_rate=1e-3,
    weight_decay=0.0,
    decay_factor=0.1,
    decay_patience=3,
    patience=9,
    averaged_epochs=0.0,
    scales_losses=False,
)
_PAPER_BERT_TRAINING_CONFIG = TrainingConfig(
    epochs=100,
    batch_size=500,
    learning_rate=1e-3,
    backbone_rate=1e-3,
    optimizer="sgd",
    decay_factor=1.0,
    patience=100,
    averaged_epochs=0.0,
    scales_losses=False,
)
_CLASSICAL_GLM_SETTINGS = {"maximum_likelihood": True, "summarize": True}
_SKLEARN_GLM_SETTINGS = {"penalty": 1e-12, "as_scikit_learn": True}

AUTO: dict[str | None, Preset] = {None: Preset(("linear", "ngrams", "trees", "han"))}
GLM = {
    None: Preset(("linear", "ngrams"), {"linear": _CLASSICAL_GLM_SETTINGS}, use_curves=False, output_attention=False),
    "paper": Preset(
        ("linear", "ngrams"),
        {"linear": _CLASSICAL_GLM_SETTINGS | _SKLEARN_GLM_SETTINGS, "ngrams": _SKLEARN_GLM_SETTINGS},
        use_curves=False,
        output_attention=False,
        is_published=True,
        use_sklearn_tokenizer=True,
    ),
}
HAN = {
    None: Preset(
        ("linear", "ngrams", "han"), {"han": {"is_recurrent": True, "shape": HANSettings(), "hidden_units": 64}}
    ),
    "paper": Preset(
        ("han",),
        {
            "han": {
                "is_recurrent": True,
                "shape": PAPER_HAN,
                "training_config": PAPER_HAN_TRAINING_CONFIG,
                "embeddings": "en_core_web_lg",
                "hidden_units": 0,
            }
        },
        use_curves=False,
        is_published=True,
        use_spacy=True,
    ),
}
BERT = {
    None: Preset(("linear", "ngrams", "bert")),
    "paper": Preset(
        ("bert",),
        {
            "bert": {
                "backbone": PAPER_BACKBONE,
                "encoder_defaults": PAPER_BERT,
                "training_config": _PAPER_BERT_TRAINING_CONFIG,
            }
        },
        use_curves=False,
        is_published=True,
    ),
}
