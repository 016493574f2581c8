import keras
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.support import force_component_weights, make_graph_inputs, run_command
from textrisk_tf import DataWarning, InputError, TextRiskClassifier, load
from textrisk_tf.export import SessionModel
from textrisk_tf.families import get_family
from textrisk_tf.losses import ExponentialFamilyLoss
from textrisk_tf.solvers.irls import GLMProblem

PERILS = ["Fire", "Theft", "Water", "Wind"]
KEYWORDS = ["smoke", "stolen", "leak", "gust"]


def simulate_labeled_claims(row_count, seed=0):
    """Return claims with a peril, and each row's true class probabilities."""
    generator = np.random.default_rng(seed)
    keyword_mask = generator.random((row_count, 4)) < 0.3
    floor = generator.integers(0, 20, row_count)
    true_probabilities = special.softmax(2.5 * keyword_mask + np.outer(floor / 10, [0, -1, 0, 1]), axis=1)
    notes = [
        " ".join([*np.compress(row_mask, KEYWORDS), f"at site {index}"]) for index, row_mask in enumerate(keyword_mask)
    ]
    peril = np.array(PERILS)[(generator.random((row_count, 1)) > true_probabilities.cumsum(axis=1)).sum(axis=1)]
    return pd.DataFrame({"note": notes, "floor": floor, "peril": peril}), true_probabilities


@pytest.fixture(scope="module")
def classifier():
    with force_component_weights():
        model = TextRiskClassifier(text="note", covariates=["floor"], epochs=2, learning_rate=0.02, verbose=False)
        return model.fit(simulate_labeled_claims(700)[0], "peril")


def test_solver_and_loss_match_scikit_learn():
    generator = np.random.default_rng(0)
    family = get_family("multinomial")
    X = generator.normal(size=(400, 5))
    weight = generator.uniform(0.5, 2, 400)
    labels = (X[:, :4] + generator.gumbel(size=(400, 4))).argmax(axis=1)
    design = sparse.csr_array(np.c_[np.ones(400), X])
    y = np.eye(4)[labels]
    eta = design @ GLMProblem(design, family, family.make_response(y, weight)).solve(np.r_[0, [0.01] * 5], tol=1e-12)
    expected = LogisticRegression(C=100 / weight.sum(), tol=1e-10).fit(X, labels, weight).predict_proba(X)
    np.testing.assert_allclose(family.link.inverse(eta), expected, atol=1e-5)
    loss = ExponentialFamilyLoss("multinomial", from_link=True)(y, eta, weight)
    assert float(loss) == pytest.approx(log_loss(labels, expected, sample_weight=weight), rel=1e-5)


def test_probabilities_are_accurate_and_balanced():
    train, _ = simulate_labeled_claims(3000)
    new_claims, true_probabilities = simulate_labeled_claims(2000, seed=1)
    model = TextRiskClassifier(text="note", covariates=["floor"], epochs=1, verbose=False).fit(train, "peril")
    assert model.classes_.tolist() == PERILS
    assert np.abs(model.predict_proba(new_claims) - true_probabilities).mean() < 0.03
    np.testing.assert_allclose(model.predict_proba(train).sum(axis=0), train["peril"].value_counts()[PERILS], rtol=1e-4)
    assert model.score(new_claims, "peril") == np.mean(model.predict(new_claims) == new_claims["peril"])


def test_every_interface_gives_the_same_probabilities(classifier, tmp_path):
    assert (classifier.components_["weight"] > 0).all() and len(classifier.components_) == 4
    new_claims = simulate_labeled_claims(60, seed=1)[0]
    expected = classifier.predict_proba(new_claims)
    np.testing.assert_allclose(expected.sum(axis=1), 1)
    model_path = tmp_path / "model.keras"
    classifier.save(model_path)
    new_claims.to_csv(tmp_path / "new_claims.csv", index=False)
    assert (
        run_command("score", model_path, tmp_path / "new_claims.csv", "--reasons", 2, "--out", tmp_path / "out.csv")
        == 0
    )
    scored = pd.read_csv(tmp_path / "out.csv")
    assert scored["peril_pred"].tolist() == classifier.predict(new_claims).tolist() and "peril_factor2" in scored
    with SessionModel(classifier.export(tmp_path / "served")) as served:
        in_session = served.run(make_graph_inputs(classifier, new_claims, True))["lambda"]
    in_keras = keras.models.load_model(model_path).predict(new_claims, verbose=0)["lambda"]
    for actual in (scored[[f"peril_prob_{peril}" for peril in PERILS]], in_session, in_keras):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_reasons_multiply_to_the_odds_of_the_most_probable_class(classifier):
    new_claims = pd.DataFrame({"note": [f"{keyword} at site" for keyword in KEYWORDS] + [""], "floor": 5})
    with pytest.warns(DataWarning):
        reasons = classifier.reasons(new_claims, top=50)
        probabilities = classifier.predict_proba(new_claims).max(axis=1)
    np.testing.assert_allclose(reasons.groupby("row")["factor"].prod(), probabilities / (1 - probabilities), rtol=1e-5)
    top_terms = reasons.query("kind == 'term'").groupby("row").first()
    assert (top_terms["name"].tolist(), top_terms["class"].tolist()) == (KEYWORDS, PERILS)
    assert (top_terms["factor"] > 2).all()


def test_labels_are_normalized_and_unlabeled_rows_are_excluded(tmp_path, capsys):
    claims = simulate_labeled_claims(300)[0]
    padded_claims = claims.assign(peril=claims["peril"].where(claims.index % 5 > 0, " " + claims["peril"]))
    data_path = tmp_path / "claims.csv"
    pd.concat([padded_claims, claims[:7].assign(peril=None)]).to_csv(data_path, index=False)
    command = ["fit", data_path, "--target", "peril", "--covariate", "floor", "--out", tmp_path / "m.keras"]
    assert run_command(*command) == 1 and "--family multinomial" in capsys.readouterr().err
    assert run_command(*command, "--family", "multinomial", "--exposure", "floor") == 1
    assert run_command(*command, "--family", "multinomial", "--component", "linear") == 0
    assert "4 classes, 7 rows without a label left out" in capsys.readouterr().out
    clean = TextRiskClassifier(covariates=["floor"], components=["linear"], verbose=False).fit(claims, "peril")
    model = load(tmp_path / "m.keras")
    assert model.classes_.tolist() == PERILS
    np.testing.assert_allclose(model.predict_proba(claims), clean.predict_proba(claims), atol=0.02)
    with pytest.raises(InputError, match="no quantiles"):
        model.predict_table(claims, quantiles=[0.5])


def test_fit_with_categories_trend_unseen_validation_class_and_uninformative_text():
    generator = np.random.default_rng(0)
    claims = simulate_labeled_claims(900)[0].assign(
        year=generator.integers(2010, 2020, 900), shop=generator.integers(120, size=900)
    )
    claims["zone"] = generator.choice(["north", "south"], 900)
    claims["peril"] = np.where(
        claims["zone"] == "north",
        "Hail",
        np.where(generator.random(900) < (claims["year"] - 2009) / 11, "Cyber", "Fire"),
    )
    claims.loc[899, "peril"] = "Meteor"
    columns = {"text": "note", "covariates": ["zone"], "categorical": ["shop"], "trend": "year"}
    model = TextRiskClassifier(**columns, epochs=1, n_splits=2, verbose=False).fit(
        claims[:750], "peril", validation_data=claims[750:]
    )
    new_claims = pd.DataFrame(
        {"note": "smoke", "zone": ["north", "south", "south"], "shop": 1, "year": [2015, 2010, 2019]}
    )
    assert model.predict(new_claims).tolist() == ["Hail", "Fire", "Cyber"]
    blank_claims = claims[750:].assign(note="")
    assert np.abs(model.predict_proba(claims[750:]) - model.predict_proba(blank_claims)).mean() < 0.01


def test_hundreds_of_classes_fit_and_over_1000_are_rejected():
    codes = np.r_[np.repeat(np.arange(200), 7), np.arange(200, 210)]
    notes = [f"code c{code} in case {index}" for index, code in enumerate(codes)]
    model = TextRiskClassifier(text="note", components=["ngrams"], n_splits=2, verbose=False).fit(notes, codes)
    assert model.predict(["code c7", "code c199"]).tolist() == [7, 199]
    assert model.predict_proba(["code c7"]).min() > 1e-9
    with pytest.raises(InputError, match="1,410 classes, and the limit is 1,000"):
        model.fit(notes, np.arange(len(notes)))


@parametrize_with_checks(
    [TextRiskClassifier(components=["linear"], verbose=False)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows fall into other folds"
    },
)
@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)
