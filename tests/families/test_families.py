import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from sklearn.metrics import mean_tweedie_deviance

from tests.support import FAMILY_NAMES, draw_outcomes
from textrisk_tf import InputError
from textrisk_tf.distributions.predictive import PredictiveDistribution, RowPredictions, fit_predictive
from textrisk_tf.distributions.shapes import SHAPES
from textrisk_tf.families import get_family
from textrisk_tf.layers import ExponentialFamilyHead, PoissonHead
from textrisk_tf.losses import ExponentialFamilyLoss

SCIPY_LOG_LIKELIHOODS = {
    "poisson": lambda y, mean: stats.poisson.logpmf(y, mean),
    "negative_binomial:0.7": lambda y, mean: stats.nbinom.logpmf(y, 1 / 0.7, 1 / (1 + 0.7 * mean)),
    "gamma": lambda y, mean: stats.gamma.logpdf(y, 1, scale=mean),
    "inverse_gaussian": lambda y, mean: stats.invgauss.logpdf(y, mean),
    "lognormal": lambda y, mean: stats.norm.logpdf(np.log(y), np.log(mean) - 0.5),
    "gaussian": lambda y, mean: stats.norm.logpdf(y, mean),
    "binomial": lambda y, mean: stats.bernoulli.logpmf(y, mean),
}


def make_sample(name, row_count=200):
    generator = np.random.default_rng(0)
    eta = generator.normal(0, 0.7, row_count)
    return draw_outcomes(name, np.exp(eta), generator), eta, generator.uniform(0.5, 2, row_count)


@pytest.mark.parametrize("name", SCIPY_LOG_LIKELIHOODS)
def test_loss_is_scipys_negative_log_likelihood_minus_the_saturated_one(name):
    y, eta, weight = make_sample(name)
    saturated = SCIPY_LOG_LIKELIHOODS[name](y, y * np.exp(0.5 * (name == "lognormal")))
    expected = np.average(
        saturated - SCIPY_LOG_LIKELIHOODS[name](y, get_family(name).link.inverse(eta)), weights=weight
    )
    assert float(ExponentialFamilyLoss(name, from_link=True)(y, eta[:, None], weight)) == pytest.approx(expected, 1e-6)


def test_tweedie_loss_from_means_matches_scikit_learn():
    y, eta, weight = make_sample("tweedie:1.4")
    expected = mean_tweedie_deviance(y, np.exp(eta), sample_weight=weight, power=1.4) / 2
    assert float(ExponentialFamilyLoss("tweedie:1.4")(y, np.exp(eta), weight)) == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize("name", FAMILY_NAMES)
def test_the_solvers_score_is_the_gradient_of_the_loss(name):
    y, eta, weight = make_sample(name)
    family = get_family(name)
    variable = tf.Variable(eta)
    with tf.GradientTape() as tape:
        loss = ExponentialFamilyLoss(name, from_link=True).by_target(y, variable, weight)
    score, _ = family.compute_score_and_information(family.make_response(y, weight), eta)
    np.testing.assert_allclose(tape.gradient(loss, variable), -score / weight.sum(), rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("name", FAMILY_NAMES)
@pytest.mark.parametrize("slope", [-1.0, 1.0])
def test_loss_and_gradient_stay_finite_on_zeros_huge_amounts_and_unscaled_covariates(name, slope):
    family = get_family(name)
    min_outcome = 0.0 if family.is_in_range(np.zeros(1))[0] else 0.01
    max_outcome = 1 if name == "binomial" else 1e9
    y = np.r_[np.full(95, min_outcome), np.full(5, max_outcome)]
    head = ExponentialFamilyHead(name)
    head.build((None, 1))
    head.kernel.assign([[slope]])
    with tf.GradientTape() as tape:
        loss = ExponentialFamilyLoss(name)(y.astype("float32"), head(tf.linspace([0.0], [1e6], 100)))
    assert np.isfinite(loss)
    assert np.isfinite(tape.gradient(loss, head.kernel)).all()


def test_a_missing_target_is_excluded_only_from_that_targets_loss():
    y = np.array([[1.0, np.nan], [3.0, 2.0]])
    eta = np.zeros((2, 2))
    losses = ExponentialFamilyLoss(from_link=True).by_target(y, eta)
    expected = [mean_tweedie_deviance(observed, np.ones(len(observed)), power=1) / 2 for observed in ([1, 3], [2])]
    np.testing.assert_allclose(losses, expected)


def test_a_poisson_head_learns_rates_with_plain_keras(tmp_path):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(2000, 1))
    years = generator.uniform(0.5, 2, 2000)
    y = generator.poisson(years * np.exp(0.3 + 0.5 * x[:, 0]))
    inputs = [keras.Input((1,)), keras.Input(())]
    model = keras.Model(inputs, PoissonHead()(inputs[0], exposure=inputs[1]))
    model.compile(keras.optimizers.Adam(0.05), ExponentialFamilyLoss("poisson"))
    model.fit([x, years], y, batch_size=500, epochs=25, verbose=0)
    model.save(tmp_path / "custom.keras")
    kernel, bias, _ = keras.models.load_model(tmp_path / "custom.keras").get_weights()
    np.testing.assert_allclose([kernel[0, 0], bias[0]], [0.5, 0.3], atol=0.05)


@pytest.mark.parametrize("name", ["poison", "tweedie:0.5", "negative_binomial:-1", "gamma:0", "gaussian:2"])
def test_an_invalid_family_name_raises(name):
    with pytest.raises(InputError, match="no family"):
        get_family(name)


OUTCOME_CASES = {
    "rare claims": ("poisson", lambda mean, generator: generator.poisson(mean / 20), 20),
    "overdispersed counts": ("poisson", lambda mean, generator: generator.poisson(generator.gamma(0.4, 2.5 * mean)), 1),
    "underdispersed counts": (
        "poisson",
        lambda mean, generator: np.maximum(np.round(generator.normal(mean, 0.15)), 0),
        1,
    ),
    "amounts": ("gamma", lambda mean, generator: generator.gamma(0.6, mean / 0.6), 1),
    "amounts with zeros": ("tweedie:1.5", lambda mean, generator: draw_outcomes("tweedie", mean, generator), 1),
    "differences": ("gaussian", lambda mean, generator: mean + generator.standard_t(4, len(mean)), 1),
    "events": ("binomial", lambda mean, generator: generator.random(len(mean)) < mean / 20, 20),
}


@pytest.mark.parametrize("kind", OUTCOME_CASES)
def test_predictive_quantiles_and_tails_are_calibrated_on_new_rows(kind):
    family, draw_y, divisor = OUTCOME_CASES[kind]
    generator = np.random.default_rng(0)
    mean = np.exp(generator.normal(0.7, 0.5, 12_000))
    y = draw_y(mean, generator).astype(float)
    mean = mean / divisor
    predictions = RowPredictions(mean, np.ones(len(mean)), np.ones(len(mean)))
    predictive = fit_predictive(get_family(family), y[:4000], predictions.take(slice(4000)))
    for level in (0.05, 0.5, 0.95):
        quantile = predictive.quantile(level, predictions)
        assert (y < quantile).mean() <= level + 0.025
        assert (y <= quantile).mean() >= level - 0.025
    for threshold in (0.0, np.quantile(y, 0.9)):
        for row_mask in (mean < np.median(mean), mean > np.median(mean)):
            exceedance = predictive.compute_exceedance(threshold, predictions.take(row_mask))
            assert exceedance.mean() == pytest.approx((y[row_mask] > threshold).mean(), abs=0.025)


SHAPES_BY_FAMILY = {
    "poisson": ["family count", "negative binomial", "tight count", "gamma"],
    "negative_binomial:0.7": ["family count"],
    "binomial": ["binomial", "beta-binomial", "beta"],
    "gaussian": ["normal", "uneven normal", "skewed", "Student"],
    "gamma": ["gamma", "uneven gamma", "log-normal", "generalised beta"],
    "lognormal:0.3": ["log-normal", "uneven gamma"],
    "inverse_gaussian": ["inverse Gaussian"],
    "tweedie:1.5": ["gamma", "log-normal", "generalised beta"],
}


@pytest.mark.parametrize(
    ("family", "shape"), [(family, shape) for family in SHAPES_BY_FAMILY for shape in SHAPES_BY_FAMILY[family]]
)
def test_every_shape_has_lambda_as_its_mean_and_quantiles_exceedances_and_layers_agree(family, shape):
    generator = np.random.default_rng(0)
    levels = (np.arange(4000) + 0.5) / 4000
    for _ in range(3):
        parameters = generator.uniform(-1, 1, SHAPES[shape].parameter_count).tolist()
        predictive = PredictiveDistribution(family, shape, parameters, [0.0, -2.0, 2.0], 1.0, weight_counts=True)
        mean = generator.uniform(0.05, 0.95) if family == "binomial" else generator.lognormal()
        row = RowPredictions(*np.array([[mean], [generator.uniform(0.5, 3)], [generator.integers(1, 6)]]))
        repeated_row = row.take(np.zeros(len(levels), int))
        quantiles = predictive.build_distribution(repeated_row).quantile(levels)
        assert predictive.compute_layer_cost(-1e4, np.inf, row)[0] - 1e4 == pytest.approx(mean, rel=1e-6)
        # Averaging the quantiles integrates the layer numerically, independently of the closed forms.
        low, high = quantiles[[400, 3900]] + [-0.01, 0.01]
        expected_cost = np.mean(quantiles.clip(low, high) - low)
        assert predictive.compute_layer_cost(low, high, row)[0] == pytest.approx(expected_cost, rel=0.005)
        for level, quantile in zip(levels[200::900], quantiles[200::900], strict=True):
            exceedance = predictive.compute_exceedance(quantile, row)[0]
            left_limit = predictive.compute_exceedance(quantile - 1e-7 * abs(quantile) - 1e-300, row)[0]
            assert exceedance - 1e-6 <= 1 - level <= left_limit + 1e-6


@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_outcomes_drawn_from_a_family_select_its_default_shape(family):
    generator = np.random.default_rng(0)
    mean = np.exp(generator.normal(0, 0.5, 3000))
    ones = np.ones(3000)
    if "tweedie" in family:
        # The variance power of `draw_outcomes` is only approximately 1.4.
        y = generator.gamma(1.5 * generator.poisson(mean**0.6), mean**0.4 / 1.5)
    else:
        y = draw_outcomes(family, mean, generator)
    # `draw_outcomes` applies the inverse link for these two families.
    mean = {"binomial": mean / (1 + mean), "gaussian": np.log(mean)}.get(family, mean)
    expected_shape = {"tweedie:1.4": "gamma"}.get(family) or SHAPES_BY_FAMILY[family][0]
    assert fit_predictive(get_family(family), y, RowPredictions(mean, ones, ones)).shape == expected_shape
