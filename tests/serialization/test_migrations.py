"""The split of the card in a model file, and the migration of old cards, layer configs and export descriptions."""

import json
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest

from tests.support import STORED_MODELS_DIRECTORY, STORED_PATHS
from textrisk_tf import load
from textrisk_tf.migration_hook import migrate_config
from textrisk_tf.models import Numeric, Schema, build_glm
from textrisk_tf.models.metadata import Card, ScoringMetadata
from textrisk_tf.serialization.legacy.migrations import migrate_card


def read_config(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("config.json"))["config"]


@pytest.mark.parametrize("path", STORED_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_migrated_model_has_complete_card_and_survives_saving(path, tmp_path):
    model = load(path)
    assert Card.__required_keys__ <= model.card_.keys()
    for name in model.schema_.columns:
        assert {"sources", "design_effect"} <= model.card_["profiles"][name].keys()
    assert {"missing", "edges", "recurring", "median_words"} <= model.card_["profiles"]["note"].keys()

    model.save(tmp_path / "again.keras")
    config = read_config(tmp_path / "again.keras")
    assert json.loads(config["scoring_metadata"]).keys() == ScoringMetadata.__required_keys__
    assert "mean_weight" not in json.loads(config["training_metadata"])
    reloaded = load(tmp_path / "again.keras")
    # JSON strings compare equal even where the cards contain NaN.
    assert json.dumps(reloaded.card_, sort_keys=True) == json.dumps(model.card_, sort_keys=True)
    frame = pd.read_csv(path.parent / "rows.csv")
    pd.testing.assert_frame_equal(reloaded.predict_table(frame), model.predict_table(frame))


def test_migration_derives_missing_share_and_applies_balance_shift():
    config = read_config(STORED_MODELS_DIRECTORY / "1" / "glm.keras")
    stored_card = json.loads(config["card"])
    stored_card["columns"]["speed"] = "numeric, 10 to 90, 1,200 missing"
    stored_card["rows"] = 4800
    stored_card["targets"]["claims"]["balance_shift"] = 0.5
    card = migrate_card(stored_card, Schema.from_dict(json.loads(config["schema"])))
    assert card["profiles"]["speed"]["missing"] == 0.25
    np.testing.assert_allclose(
        card["glm"]["claims"]["estimates"][0], stored_card["glm"]["claims"]["estimates"][0] + 0.5
    )


def test_old_encoder_config_deserializes_outside_a_risk_model():
    encoder = keras.saving.deserialize_keras_object(read_config(STORED_MODELS_DIRECTORY / "3" / "han.keras")["encoder"])
    assert keras.saving.get_registered_name(type(encoder)) == "textrisk_tf.legacy>HANEncoder"


def test_description_of_format_3_export_gets_every_scoring_key():
    stored = {"settings": {"weight": "w"}, "mean_weight": 2.0, "targets": {"claims": {"predictive": None}}}
    _, metadata = migrate_config(ScoringMetadata, stored)
    assert metadata.keys() == ScoringMetadata.__required_keys__
    assert metadata["settings"] == {"weight": "w", "deductible": None, "limit": None}


def test_user_defined_card_is_saved_unchanged(tmp_path):
    model = build_glm(schema=Schema(numeric=(Numeric("speed"),)))
    model.set_card({"estimator": "custom", "mean_weight": 3})
    model.save(tmp_path / "model.keras")
    assert keras.models.load_model(tmp_path / "model.keras").card == {"estimator": "custom", "mean_weight": 3}
