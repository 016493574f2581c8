"""The demo's simulation, against the rates that its notes imply."""

import numpy as np
import pytest

from textrisk_tf.data import simulate_claims
from textrisk_tf.data.demo_simulation import simulate_demo_claims


def test_true_rate_follows_from_the_note():
    claims = simulate_demo_claims(500)
    notes = claims["note"].str
    estimates = notes.extract(r"\$([\d,]+)")[0].str.replace(",", "").astype(float)
    expected_rates = (
        0.3
        * simulate_claims(500)["true_rate"]
        * np.where(notes.contains("was wet") & (claims["speed"] > 40), np.exp(0.04 * (claims["speed"] - 40)), 1)
        * np.sqrt(estimates / 2500)
        * np.where(notes.contains(r"Whiplash was (?!not)\w+ confirmed"), 2.5, 1)
    )
    np.testing.assert_allclose(claims["true_rate"], expected_rates)
    assert claims["claims"].sum() == pytest.approx(expected_rates.sum(), rel=0.1)


def test_fixing_a_fact_changes_only_its_sentence():
    wet_notes = simulate_demo_claims(50, is_wet=True)["note"]
    assert wet_notes.str.contains("was wet").all()
    assert wet_notes.str.replace("was wet", "was dry").equals(simulate_demo_claims(50, is_wet=False)["note"])
