"""Whether the reasons and `risk_predictors` recover ten planted terms, and what is found in shuffled targets."""

import pandas as pd

from benchmarks.common import print_table
from textrisk_tf import GLMRegressor, HANRegressor, TextRiskRegressor
from textrisk_tf.data.simulation import PLANTED_TERMS, simulate_claims
from textrisk_tf.explain import risk_predictors

_SETTINGS = {"text": "note", "covariates": ["speed", "region"], "exposure": "years", "verbose": False}


def main() -> None:
    claims = simulate_claims(8000, seed=11)
    results = {}
    true_multipliers = pd.Series(PLANTED_TERMS)
    shuffled = claims.assign(claims=claims["claims"].sample(frac=1, random_state=0).to_numpy())
    for estimator in (GLMRegressor, HANRegressor, TextRiskRegressor):
        model, shuffled_model = (estimator(**_SETTINGS).fit(frame[:6000], "claims") for frame in (claims, shuffled))
        supported = risk_predictors(model, claims[6000:]).query("supported").set_index("term")
        recovered = supported.reindex(true_multipliers.index)
        reasons = model.reasons(claims[6000:], top=100).query("name in @true_multipliers.index")
        results[estimator.__name__] = {
            "reasons within 20%": ((reasons["factor"] / reasons["name"].map(true_multipliers) - 1).abs() < 0.2).mean(),
            "supported": recovered["multiplier"].count(),
            "others supported": len(supported) - recovered["multiplier"].count(),
            "largest relative error": (recovered["multiplier"] / true_multipliers - 1).abs().max(),
            "intervals that hold the truth": true_multipliers.between(recovered["low"], recovered["high"]).sum(),
            "shuffled: supported": risk_predictors(shuffled_model, shuffled[6000:])["supported"].sum(),
        }
    print_table("Planted terms", pd.DataFrame(results).T)


if __name__ == "__main__":
    main()
