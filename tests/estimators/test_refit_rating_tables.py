"""A refit keeps its curves' knots while its training range moves, and its workbook still reproduces `predict`."""

import numpy as np
import pandas as pd
import pytest

from tests.estimators.workbook_engine import predict_from_workbook
from textrisk_tf import TextRiskRegressor


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
def test_workbook_reproduces_a_refit_on_later_years(tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"year": generator.integers(2010, 2025, 600)})
    frame["claims"] = generator.poisson(np.exp(0.1 * (frame["year"] - 2010)))
    settings = {"covariates": ["year"], "components": ["linear"], "verbose": False}
    previous = TextRiskRegressor(**settings).fit(frame.query("year <= 2020"), "claims")
    model = TextRiskRegressor(**settings).fit(frame.query("year >= 2012"), init_model=previous)
    model.rating_tables().save(tmp_path / "tariff.xlsx")
    years = pd.DataFrame({"year": np.arange(2005, 2031)})
    np.testing.assert_allclose(predict_from_workbook(tmp_path / "tariff.xlsx", years)[:, 0], model.predict(years), 1e-6)
