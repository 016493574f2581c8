import numpy as np
import pandas as pd
import pytest

from tests.support import make_graph_inputs, run_command
from textrisk_tf import GLMRegressor


def test_a_rows_factors_multiply_to_its_prediction_in_any_batch(model, new_claims):
    table = new_claims[:40].copy()
    table.loc[0, "note"] = ""
    table.loc[1, "note"] = "Zzz 車が?"
    table.loc[2, "years"] = 0.0
    with pytest.warns(UserWarning, match="missing"):
        reasons = model.reasons(table, top=4)
        expected = model.predict(table)
    products = reasons.pivot_table("factor", "row", "target", "prod")[list(model.schema_.targets)]
    np.testing.assert_allclose(products, expected, rtol=1e-5)
    assert reasons.query("kind == 'base'").groupby("target")["factor"].nunique().tolist() == [1, 1]
    for row_index in (3, 17):
        row_reasons = reasons[reasons["row"] == row_index].assign(row=0).reset_index(drop=True)
        pd.testing.assert_frame_equal(model.reasons(table[row_index : row_index + 1], top=4), row_reasons, rtol=1e-5)
        top_reasons = row_reasons.query("target == 'cost' and kind in ('term', 'covariate')")
        assert len(top_reasons) == 4 and np.abs(np.log(top_reasons["factor"])).is_monotonic_decreasing


def test_remainder_is_one_if_all_reasons_are_listed(model, new_claims):
    np.testing.assert_allclose(model.reasons(new_claims, top=200).query("kind == 'other'")["factor"], 1, atol=1e-5)


def test_the_server_and_the_command_give_the_same_reasons(model, get_session, new_claims, tmp_path):
    expected = model.predict_table(new_claims, reasons=2)
    outputs = get_session(model).run(make_graph_inputs(model, new_claims, by_signature=True), "explain")
    np.testing.assert_allclose(outputs["reason_factor"].prod(axis=2), outputs["lambda"], rtol=1e-5)
    assert [name.decode() for name in outputs["reason_name"][:, 1, 1]] == expected["cost_reason1"].tolist()
    model.save(tmp_path / "model.keras")
    new_claims.to_csv(tmp_path / "input.csv", index=False)
    assert (
        run_command(
            "score", tmp_path / "model.keras", tmp_path / "input.csv", "--reasons", 2, "--out", tmp_path / "out.csv"
        )
        == 0
    )
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out.csv").iloc[:, -10:], expected.iloc[:, -10:], rtol=1e-5, check_dtype=False
    )


def test_factors_add_for_a_gaussian_target_and_make_the_odds_for_a_binomial_one(claims, new_claims):
    model = GLMRegressor(text="note", covariates=["Région"], family=["gaussian", "binomial"], verbose=False)
    model.fit(claims, pd.DataFrame({"cost": claims["cost"], "large": claims["claims"] > 1}))
    cost, large = model.predict(new_claims).T
    reasons = model.reasons(new_claims, top=3).groupby(["target", "row"])["factor"]
    np.testing.assert_allclose(reasons.sum()["cost"], cost, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(reasons.prod()["large"] / (1 + reasons.prod()["large"]), large, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
@pytest.mark.parametrize(("speed", "weight"), [(9999, 1), (1e6, 1), (-1e6, 1), (2e5, 2e5)])
def test_reasons_multiply_to_the_prediction_at_extreme_values(speed, weight):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.uniform(0, 100, (300, 2)), columns=["speed", "weight"])
    table["claims"] = generator.poisson(np.exp((table["speed"] - table["weight"]) / 50))
    model = GLMRegressor(covariates=["speed", "weight"], verbose=False).fit(table, "claims")
    row = {"speed": speed, "weight": weight}
    assert model.reasons(row)["factor"].prod(skipna=False) == pytest.approx(model.predict(row)[0], rel=1e-4, abs=1e-30)
