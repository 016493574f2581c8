"""Whatever shows or counts words agrees with the model's text pipeline."""

import pickle

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.base import clone

from textrisk_tf import GLMRegressor, InputError
from textrisk_tf.evaluation import leakage
from textrisk_tf.explain import explain_record, risk_predictors, word_scores
from textrisk_tf.explain.pipeline_word_index import PipelineWordIndex
from textrisk_tf.explain.word_index import TermIndex, format_term
from textrisk_tf.layers import TfidfEncoder
from textrisk_tf.monitoring.significance import EffectiveSampleSizes
from textrisk_tf.monitoring.text_drift import VocabularyDrift
from textrisk_tf.report import write_report
from textrisk_tf.tariff import TermIndicators
from textrisk_tf.text.encoder_inputs import flag_unknown_words
from textrisk_tf.text.pipeline import PipelineConfig, TextPipeline

HIDDEN_WORDS = ("okafor", "example.org", "admitted", "confidential")


def simulate_notes(row_count, seed):
    generator = np.random.default_rng(seed)
    findings = generator.choice(["Fracture", "No fracture", "Without a fracture", "Bruise"], row_count)
    codes = generator.choice([f"z{letter}" for letter in "abcdefghijklmnopqrst"], (row_count, 3))
    means = np.select([findings == "Fracture", findings == "Bruise"], [3000, 1000], 400)
    costs = generator.gamma(20, means / 20).round()
    notes = [
        f"MR OKAFOR CRASHED, admitted {' '.join(row_codes)}. {finding}. "
        f"Write to ann@example.org today. Confidential {cost:.0f}"
        for finding, row_codes, cost in zip(findings, codes, costs, strict=True)
    ]
    return pd.DataFrame({"note": notes, "cost": costs, "finding": findings})


@pytest.fixture(scope="module")
def glm():
    exclusions = {"exclude_terms": ["admitted"], "exclude_patterns": ["Confidential.*"]}
    return GLMRegressor(text="note", family="gamma", verbose=False, **exclusions).fit(simulate_notes(400, 0), "cost")


@pytest.fixture(scope="module")
def notes():
    return simulate_notes(120, 1)


def test_negated_word_is_a_separate_predictor_that_indicators_find(glm, notes):
    table = risk_predictors(glm, notes, terms=20, deletions=200).set_index("term")
    masks = {"fracture": notes["finding"] == "Fracture", "no fracture": notes["finding"].str.contains(" fracture")}
    for term, mask in masks.items():
        with_term = notes[mask]
        without_term = with_term.assign(note=with_term["note"].str.replace(r"(No|Without|[fF]racture)", "", regex=True))
        assert table.loc[term, "documents"] == mask.sum()
        expected = np.exp(np.log(glm.predict(with_term) / glm.predict(without_term)).mean())
        assert table.loc[term, "multiplier"] == pytest.approx(expected, 1e-5)
    indicators = TermIndicators("note", table.index, append=False, model=glm).fit_transform(notes)
    assert indicators.sum().tolist() == table["documents"].tolist()
    scores = word_scores(glm, notes)["cost"]
    assert scores["fracture"] > 0 > scores["no fracture"]
    assert not any(word in scores.to_csv().lower() for word in HIDDEN_WORDS)


def test_report_quotes_cleaned_texts(glm, notes, tmp_path):
    write_report(glm, notes, tmp_path / "report.html", examples=1)
    page = (tmp_path / "report.html").read_text().lower()
    assert "no fracture" in page
    assert ">today<" in page or " today" in page
    assert [word for word in HIDDEN_WORDS if word in page] == []


def test_excluded_amount_is_not_a_leak(glm, notes):
    assert not leakage(glm, notes).set_index("check").loc["texts that write out cost", "flagged"]


def test_record_words_have_the_effects_of_their_reasons(glm):
    note = "Mrs Okafor: <b>no</b> fracture. Fratcure, forty-five"
    explanation = explain_record(glm, note)
    words = explanation.words.set_index("term")
    effects = np.log(glm.reasons([note], top=20).set_index("name")["factor"])
    assert "Okafor" not in explanation.text
    assert words["word"][["no fracture", "fracture", "45"]].tolist() == ["fracture", "Fratcure", "forty-five"]
    for term, reason in (("no fracture", "no fracture"), ("fracture", "fratcure")):
        assert words["effect"][term] == pytest.approx(effects[reason])


@pytest.mark.parametrize(
    ("text", "term", "expected"),
    [
        ("No fracture. Fracture", "no fracture", ". Fracture"),
        ("No fracture. Fracture", "fracture", "No fracture."),
        ("no parts found", "no parts", "no found"),
        ("van, no parts found", "no parts found", "van,"),
        ("Injuries: none\nDamage: none", "no damage", "Injuries: none\n:"),
        ("paid forty-five thousand today", "45000", "paid today"),
    ],
)
def test_deleting_a_term_removes_all_its_tokens(text, term, expected):
    words = PipelineWordIndex(TextPipeline(PipelineConfig()), np.array(["", text], object))
    terms = TermIndex(words, np.arange(2), min_sources=1)
    assert terms.delete_term([format_term(name) for name in terms.names].index(term), 1) == expected


@pytest.mark.parametrize("text", ["MR OKAFOR CRASHED VAN", "mr. okafor crashed van", "Mr Okafor crashed van"])
def test_deletion_does_not_mask_the_word_after_a_title(glm, text):
    words = PipelineWordIndex(glm.model_.predictor.tokenizer, np.array([text], object))
    assert glm.tokenize([words.delete_words(0, [len(words.ids) - 1])])[0] == glm.tokenize([text])[0][:-1]


def test_term_labels_are_distinct():
    texts = np.array(["no-fault claim", "no fault", "it was not any fault"], object)
    terms = TermIndex(PipelineWordIndex(TextPipeline(PipelineConfig()), texts), np.arange(3), min_sources=1)
    labels = [format_term(name) for name in terms.names]
    assert len(set(labels)) == len(labels)
    assert terms.get_row_indices(labels.index("no fault")).tolist() == [1, 2]


def test_unknown_and_new_words_are_those_of_the_pipeline(glm, notes):
    tokenizer = glm.model_.predictor.tokenizer
    encoder = glm.model_.encoder_of("note", TfidfEncoder)
    is_unknown = flag_unknown_words(tokenizer, encoder, tf.constant(["bruise admitted fratcure, no bruise, drone"]))
    assert is_unknown.numpy().tolist() == [False, False, True, True]

    drift = VocabularyDrift(glm.model_, "note")
    drift.add(("No drone. " + notes["note"]).to_numpy(object), None)
    checks = list(drift.iter_checks(EffectiveSampleSizes(400, len(notes)), 400))
    assert [check.measure for check in checks[1:]] == ["share of texts with the new word 'no drone'"]


@pytest.mark.parametrize(
    ("texts", "terms", "expected"),
    [
        (["a fracture", "no fracture", "without any fracture"], ["fracture", "not fracture"], [[0], [1, 2]]),
        (["paid 45k", "paid 45,000", "paid 45"], ["45000"], [[0, 1]]),
        (["um dano no telhado em uma casa", "sem telhado"], ["telhado", "no telhado"], [[0], [1]]),
    ],
)
def test_indicators_without_a_model(texts, terms, expected):
    transformer = pickle.loads(pickle.dumps(TermIndicators("note", terms, append=False).fit(texts)))
    assert [np.flatnonzero(column).tolist() for _, column in transformer.transform(texts).items()] == expected


def test_indicators_use_the_corrections_and_exclusions_of_a_model(glm):
    texts = ["fratcure", "Confidential fracture", "Mr Fracture"]
    transformer = clone(TermIndicators("note", ["fracture"], model=glm))
    assert transformer.fit_transform(texts)["has_fracture"].tolist() == [1, 0, 0]
    with pytest.raises(InputError, match="'admitted' has none"):
        TermIndicators("note", ["admitted"], model=glm).fit(texts)
