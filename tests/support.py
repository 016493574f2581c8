import re
import string
import subprocess
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np

from textrisk_cli.main import main
from textrisk_tf.components.neural.trainer import Trainer
from textrisk_tf.ensemble.stacking import compute_prior_weights

PROJECT_ROOT = Path(__file__).parents[1]
STORED_MODELS_DIRECTORY = PROJECT_ROOT / "tests" / "stored_models"
STORED_PATHS = sorted(STORED_MODELS_DIRECTORY.glob("*/*.keras"))
NEWEST_STORED_FORMAT = max(int(directory.name) for directory in STORED_MODELS_DIRECTORY.glob("[0-9]*"))
RATING_SETTINGS = {"covariates": ["Vitesse (km/h)", "Région"], "exposure": "years"}
FAMILY_NAMES = [
    "poisson",
    "negative_binomial:0.7",
    "gamma",
    "inverse_gaussian",
    "tweedie:1.4",
    "gaussian",
    "binomial",
    "lognormal:0.3",
]


def run_command(*arguments):
    """Run a command in this process and return its exit status."""
    return main([str(argument) for argument in arguments])


def force_component_weights():
    """Give each component a weight, so that a test on a few rows covers it whether or not it helps."""
    return mock.patch.multiple(
        "textrisk_tf.estimators.training",
        fit_weights=lambda dataset, fits: {
            name: np.full(len(dataset.families), 0.5 if name in compute_prior_weights(fits, True) else 1.0)
            for name in fits
        },
        drop_negligible_components=lambda dataset, fits, weights: weights,
    )


def keep_last_epoch():
    """Keep a network's training even if it does not help, as with a backbone of random weights."""
    return mock.patch.object(Trainer, "_is_improvement", lambda *_: True)


def run_python(*arguments, **options):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return result


def make_graph_inputs(model, frame, by_signature=False):
    schema = model.schema_
    return {
        name if by_signature else key: frame[key].to_numpy(
            object if schema.input_dtypes[key] == "string" else "float32"
        )
        for key, name in schema.signature_names.items()
    }


def draw_outcomes(family, mean, generator):
    """Return outcomes that the family can produce."""
    if family == "poisson":
        return generator.poisson(mean).astype(float)
    if family.startswith("negative_binomial"):
        return generator.poisson(generator.gamma(1 / 0.7, 0.7 * mean)).astype(float)
    if family.startswith("tweedie"):
        return generator.gamma(1.5 * generator.poisson(mean), 1 / 1.5)
    if family == "binomial":
        return (generator.random(len(mean)) < mean / (1 + mean)).astype(float)
    if family.startswith("lognormal"):
        return mean * generator.lognormal(-0.15, np.sqrt(0.3), len(mean))
    if family == "gaussian":
        return generator.normal(np.log(mean), 1.0)
    return generator.gamma(3.0, mean / 3) if family == "gamma" else generator.wald(mean, 5.0)


def randomize_weights(layer, scale=0.3):
    generator = np.random.default_rng(0)
    for weight in layer.weights:
        weight.assign(generator.normal(0, scale, weight.shape) + (weight.name == "gamma"))


def save_tiny_backbone(directory, texts, kind="Bert"):
    """Save a KerasNLP preset with random weights, so that the tests need no download."""
    import keras_nlp

    keras.utils.set_random_seed(0)
    letters = list(string.ascii_lowercase + string.digits)
    words = sorted(set(re.findall(r"[a-z]{2,}", " ".join(texts).lower())))
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters]
    vocabulary += [f"##{letter}" for letter in letters] + words
    backbone = getattr(keras_nlp.models, f"{kind}Backbone")(len(vocabulary), 2, 2, 16, 32, max_sequence_length=64)
    randomize_weights(backbone)
    backbone.save_to_preset(str(directory))
    getattr(keras_nlp.models, f"{kind}Tokenizer")(vocabulary, lowercase=True).save_to_preset(str(directory))
    return directory
