import json
import re

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from tests.support import run_command
from textrisk_tf import InputError, TextRiskClassifier
from textrisk_tf import evaluation as ev
from textrisk_tf.data import simulate_claims
from textrisk_tf.explain import explain_record, risk_predictors, top_words
from textrisk_tf.report import write_report

generator = np.random.default_rng(0)
CLASSES = np.array(["fire", "hail", "theft", "water", "wind"])
PROBABILITIES = special.softmax(generator.normal(0, 3, (1500, 5)), axis=1)
LABELS = CLASSES[generator.multinomial(1, PROBABILITIES).argmax(axis=1)]
PREDICTED = CLASSES[PROBABILITIES.argmax(axis=1)]
CONFIDENCE = PROBABILITIES.max(axis=1)
WEIGHT = generator.uniform(0.5, 2, len(LABELS))
METRIC_INPUTS = LABELS, PROBABILITIES, CLASSES


def test_class_measures_match_scikit_learn():
    table = ev.class_measures(*METRIC_INPUTS, WEIGHT)
    expected = [
        metrics.log_loss(LABELS, PROBABILITIES, sample_weight=WEIGHT),
        metrics.accuracy_score(LABELS, PREDICTED, sample_weight=WEIGHT),
        metrics.top_k_accuracy_score(LABELS, PROBABILITIES, k=3, sample_weight=WEIGHT),
    ]
    np.testing.assert_allclose(table["value"], expected)
    assert table["value"].between(table["low"], table["high"]).all()


def test_confusion_precision_and_recall_match_scikit_learn():
    matrix = ev.confusion(*METRIC_INPUTS, WEIGHT).pivot(index="actual", columns="predicted", values="rows")
    np.testing.assert_allclose(matrix, metrics.confusion_matrix(LABELS, PREDICTED, sample_weight=WEIGHT))
    table = ev.by_class(*METRIC_INPUTS, WEIGHT).set_index("class").loc[CLASSES]
    precision, recall, _, actual = metrics.precision_recall_fscore_support(LABELS, PREDICTED, sample_weight=WEIGHT)
    np.testing.assert_allclose(table[["precision", "recall", "actual"]].T, [precision, recall, actual])


def test_calibration_detects_overconfident_probabilities():
    def count_calibrated_bins(probabilities):
        table = ev.class_calibration(LABELS, probabilities, CLASSES)
        return table["probability"].between(table["low"], table["high"]).sum()

    assert count_calibrated_bins(PROBABILITIES) >= 9
    assert count_calibrated_bins(special.softmax(2 * np.log(PROBABILITIES), axis=1)) <= 3


def test_automation_selects_largest_share_at_target_accuracy():
    row = ev.automation(*METRIC_INPUTS, 0.95, WEIGHT).iloc[0]
    precision, _, thresholds = metrics.precision_recall_curve(LABELS == PREDICTED, CONFIDENCE, sample_weight=WEIGHT)
    threshold_index = np.argmax(precision >= 0.95)
    share = np.average(thresholds[threshold_index] <= CONFIDENCE, weights=WEIGHT)
    assert (row["threshold"], row["achieved"], row["share"]) == pytest.approx(
        (thresholds[threshold_index], precision[threshold_index], share)
    )
    assert row["low"] < share < row["high"]
    never_correct = ev.automation(np.full(4, "b"), np.tile([0.6, 0.4], (4, 1)), ["a", "b"], 0.95).iloc[0]
    assert never_correct["share"] == 0
    assert np.isnan(never_correct["threshold"])


def test_labels_are_normalized_and_unknown_labels_are_errors():
    table = ev.class_measures([" Fire", "1.0", None, "flood"], [[0.5, 0.5], [0.2, 0.8], [1, 0], [1, 0]], ["fire", 1])
    np.testing.assert_allclose(table["value"], [-np.log([0.5, 0.8, 1e-4]).mean(), 2 / 3, 2 / 3])


def test_invalid_probabilities_raise():
    for probabilities, message in (
        (PROBABILITIES[:, :4], "5 columns"),
        (PROBABILITIES * 2, "sum to 1: found 1,500 invalid rows"),
    ):
        with pytest.raises(InputError, match=message):
            ev.class_measures(LABELS, probabilities, CLASSES)


@pytest.fixture(scope="module")
def classifier_split():
    """Return a classifier and its training and test rows. The first two test labels are missing and unseen."""
    frame = simulate_claims(1500)
    generator = np.random.default_rng(1)
    keyword_masks = [frame["note"].str.contains(word) for word in ("ambulance", "scuff")]
    true_labels = np.select(keyword_masks, ["injury", "<fast>"], "standard")
    frame["team"] = np.where(generator.random(len(frame)) < 0.1, generator.permutation(true_labels), true_labels)
    frame.loc[1000:1001, "team"] = [None, "fraud"]
    settings = {"text": "note", "covariates": ["region"], "components": ["linear", "ngrams"], "verbose": False}
    return TextRiskClassifier(**settings).fit(frame[:1000], "team"), frame[:1000], frame[1000:]


def test_classifier_evaluation_matches_scikit_learn(classifier_split):
    model, train, test = classifier_split
    labeled = test[2:]
    target = ev.evaluate(model, labeled, by="region").targets["team"]
    null_probabilities = np.tile(train["team"].value_counts(normalize=True)[model.classes_], (len(labeled), 1))
    losses = [
        metrics.log_loss(labeled["team"], probabilities)
        for probabilities in (model.predict_proba(labeled), null_probabilities)
    ]
    np.testing.assert_allclose(target.gains_over_baselines[["log_loss", "baseline_log_loss"]].iloc[0], losses, 1e-5)
    assert target.verdict.word == "favourable"
    is_correct = labeled["team"] == model.predict(labeled)
    np.testing.assert_allclose(target.by_segment["accuracy"], is_correct.groupby(labeled["region"]).mean())
    assert not is_correct.iloc[target.largest_misses["row"] - 1].any()
    assert ev.evaluate(model, train).targets["team"].verdict.word == "in-sample"


def test_baseline_classifier_uses_its_training_classes(classifier_split):
    model, _, test = classifier_split
    baseline = TextRiskClassifier(covariates=["region"], components=["linear"], verbose=False).fit(test, "team")
    evaluation = ev.evaluate(model, test, {"refit": baseline})
    assert evaluation.targets["team"].baselines["refit"].measures["value"][0] == pytest.approx(
        metrics.log_loss(test["team"][1:], baseline.predict_proba(test[1:])), 1e-5
    )
    assert evaluation.in_sample_baselines == ["refit"]
    assert "a class that training lacked" in " ".join(evaluation.cautions)
    for options, message in (({"against": ["region"]}, "no probability"), ({"threshold": 1}, "need no threshold")):
        with pytest.raises(InputError, match=message):
            ev.evaluate(model, test, **options)


def test_classifier_explanations_are_per_class(classifier_split):
    model, _, test = classifier_split
    top_terms = risk_predictors(model, test).query("supported").groupby("target")["term"].first()
    assert (top_terms["injury"], top_terms["<fast>"]) == ("ambulance", "scuff")
    assert top_words(model, test).set_index("predicted")["words"]["injury"].startswith("ambulance")
    record = {"note": "An ambulance came.", "region": "city"}
    explanation = explain_record(model, record)
    probability = model.predict_proba(record).max()
    assert explanation.target == "injury"
    assert np.prod(list(explanation.parts.values())) == pytest.approx(probability / (1 - probability), 1e-4)


def test_classifier_json_and_report(classifier_split, tmp_path, capsys):
    model, _, test = classifier_split
    model.save(tmp_path / "classifier.keras")
    test.to_csv(tmp_path / "new.csv", index=False)
    assert run_command("evaluate", str(tmp_path / "classifier.keras"), str(tmp_path / "new.csv"), "--json") == 0
    entries = json.loads(capsys.readouterr().out)["targets"]["team"]["confusion"]
    assert sum(entry["rows"] for entry in entries) == len(test) - 1
    evaluation = write_report(model, test, tmp_path / "report.html", examples=1)
    page = (tmp_path / "report.html").read_text()
    assert "can be coded automatically" in page.partition("<main>")[0]
    assert "can be coded automatically" in str(evaluation)
    assert "<fast>" not in page
    assert "fraud" not in page
    assert sum(map(int, re.findall(r'rgba[^>]*">(\d+)</td>', page))) == len(test) - 1
