"""Edits that add no risk leave a prediction unchanged, through the estimator, `load_model` and the SavedModel."""

import keras
import numpy as np
import pandas as pd
import pytest

from tests.support import make_graph_inputs
from textrisk_tf import GLMRegressor, InputError
from textrisk_tf.explain import explain_record
from textrisk_tf.export import SessionModel

SURNAMES = ["Smith", "Okafor", "Flood", "Nguyen", "Müller", "O'Brien"]


def insert_invisible_characters(note, generator):
    return "".join(letter + generator.choice(["", "", "\N{SOFT HYPHEN}", "\N{ZERO WIDTH SPACE}"]) for letter in note)


def add_contact(note, generator):
    name = generator.choice(SURNAMES)
    return f"Mr {name} called from 555-{generator.integers(100, 999)}-0100 or {name}@example.com today. {note}"


# Each gives one of several equivalent forms of a note. These leave its words as they were written.
LAYOUT_EDITS = {
    "copies": lambda note, generator: generator.choice(["\n", "\r\n\r\n", "\n> "]).join(
        [note] * generator.integers(1, 5)
    ),
    "markup": lambda note, generator: generator.choice([note, f"<p>{note.replace('e', '&#101;')}</p><br/>"]),
    "invisible characters": insert_invisible_characters,
    "personal data": add_contact,
}
WORD_EDITS = {
    "letter case": lambda note, generator: generator.choice([note, note.upper()]),
    "numbers": lambda note, generator: (
        f"{note} Cost {generator.choice(['45,000', '45.000', '45k', 'forty-five thousand'])}"
    ),
    "negation cue": lambda note, generator: f"{note} Left {generator.choice(['with no', 'with keine'])} ambulance",
}


def edit_notes(table, edits, seed):
    generator = np.random.default_rng(seed)
    return pd.concat([table.assign(note=[str(edit(note, generator)) for note in table["note"]]) for edit in edits])


def score_through_every_interface(model, keras_model, session, table):
    return [
        model.predict(table).reshape(len(table), -1),
        keras_model.predict(table, verbose=0)["lambda"],
        session.run(make_graph_inputs(model, table, by_signature=True), "score")["lambda"],
    ]


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
@pytest.mark.parametrize("kind", ["auto", "bert"])
def test_equivalent_notes_get_one_prediction(kind, get_fitted_model, get_session, new_claims, tmp_path):
    model = get_fitted_model(kind)
    model.save(tmp_path / "model.keras")
    interfaces = model, keras.models.load_model(tmp_path / "model.keras"), get_session(model)
    # A backbone reads the words as they were written.
    edits = [*LAYOUT_EDITS.values(), *(WORD_EDITS.values() if kind == "auto" else ())]
    expected = model.predict(edit_notes(new_claims[:10], edits, seed=0))
    for actual in score_through_every_interface(*interfaces, edit_notes(new_claims[:10], edits, seed=1)):
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.fixture(scope="module")
def keyword_table():
    generator = np.random.default_rng(0)
    filler = "alpha beta gamma delta kappa sigma omega theta".split()
    keywords = generator.choice(["lightning", "admitted", "admitting", "wall"], 800)
    notes = [" ".join([*generator.choice(filler, 6), keyword]) for keyword in keywords]
    means = np.select([keywords == "lightning", keywords == "wall"], [6, 1], 4)
    return pd.DataFrame({"note": notes, "claims": generator.poisson(means)})


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
def test_exclusions_typing_errors_subwords_and_negation_hold_in_every_interface(keyword_table, tmp_path):
    model = GLMRegressor(text="note", exclude_terms=["Admitted"], exclude_patterns=["(?s)Sent from.*"], verbose=False)
    model.fit(keyword_table, "claims").save(tmp_path / "model.keras")
    interfaces = (
        model,
        keras.models.load_model(tmp_path / "model.keras"),
        SessionModel(model.export(tmp_path / "export")),
    )
    endings = ["", "admitted", "ADMITED", "readmittedly", "no lightning", "Sent from lightning"]
    endings += ["lightning", "lihgtning", "lightningstrike"]
    table = pd.DataFrame({"note": [f"alpha beta gamma {ending}" for ending in endings]})
    for means in score_through_every_interface(*interfaces, table):
        baseline, *unchanged, keyword, mistyped, compound = means[:, 0]
        assert unchanged == pytest.approx([baseline] * 5, rel=1e-5)
        assert mistyped == pytest.approx(keyword, rel=1e-5)
        assert 1.1 * baseline < compound < keyword

    reasons = model.reasons(table[-1:])
    assert reasons["factor"].prod() == pytest.approx(compound, rel=1e-5)
    assert "lightningstrike" in reasons["name"].tolist()
    record = explain_record(model, {"note": "alpha lihgtning"})
    assert record.reasons["name"][1] == "lihgtning"
    assert np.exp(record.words["effect"][1]) == pytest.approx(record.reasons["factor"][1], rel=1e-5)
    assert model.tokenize(["Mr Novak: no lihgtning"]) == [["mr", "no lightning"]]


def test_a_papers_preset_refuses_exclusions(keyword_table):
    with pytest.raises(InputError, match="exclude_terms"):
        GLMRegressor(text="note", preset="paper", exclude_terms=["wall"]).fit(keyword_table, "claims")
