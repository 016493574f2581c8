"""The RiskBERT paper's simulation: a covariate-only GLM, a frozen BERT and a fine-tuned one."""

import csv

import numpy as np
import pandas as pd

from benchmarks.common import get_data_directory, print_table
from textrisk_tf import GLMRegressor, RiskBERTRegressor, embed
from textrisk_tf.data import simulate_from_pairs

# Not MiniLM, which generates the true effects.
_BACKBONE = "hf://google/bert_uncased_L-2_H-128_A-2"


def compute_paper_loss(y: pd.Series, rate: np.ndarray) -> float:
    return float(np.mean(rate - y * np.log(rate)))


def main() -> None:
    pairs = pd.read_csv(get_data_directory() / "glue_ax" / "diagnostic-full.tsv", sep="\t", quoting=csv.QUOTE_NONE)
    phi = embed(pairs["Premise"])
    for formula in ("paper", "code"):
        frame = simulate_from_pairs(pairs["Premise"], pairs["Hypothesis"], lambda _: phi, formula=formula)
        for split_column in ("by_row", "by_group"):
            train, valid, test = (frame[frame[split_column] == name] for name in ("train", "valid", "test"))
            common_settings = {"covariates": ["x1", "x2"], "keep_copies_together": False, "verbose": False}
            bert_settings = common_settings | {
                "text": "text",
                "backbone": _BACKBONE,
                "head": "linear",
                "components": ["linear", "bert"],
            }
            models = {
                "GLM": GLMRegressor(**common_settings),
                "frozen": RiskBERTRegressor(**bert_settings),
                "fine-tuned": RiskBERTRegressor(
                    **bert_settings, fine_tune=True, backbone_rate=3e-4, batch_size=256, epochs=4
                ),
            }
            for model in models.values():
                model.fit(train, "y", validation_data=valid)
            # With E[λ | text, x] instead of the counts, the test loss is free of their noise.
            test_cases = {"valid": (valid, "y"), "test": (test, "y"), "test rates": (test, "best_rate")}
            table = pd.DataFrame(
                {
                    name: {
                        label: compute_paper_loss(subset[y], model.predict(subset)) for label, model in models.items()
                    }
                    | {"E[λ | text, x]": compute_paper_loss(subset[y], subset["best_rate"])}
                    for name, (subset, y) in test_cases.items()
                }
            )
            gap_closed = (table.iloc[0] - table) / (table.iloc[0] - table.iloc[-1])
            print_table(
                f"Formula of the {formula}, {split_column}: mean(λ − y log λ)",
                table.join(gap_closed.add_suffix(" gap closed")),
            )
            slopes = models["GLM"].coefficients().set_index("term").loc[["x1", "x2"]]
            # The GLM omits the text, so the counts are overdispersed.
            statistics = models["GLM"].statistics().iloc[0]
            half_width = 1.96 * slopes["std_error"] * np.sqrt(statistics["pearson_chi2"] / statistics["residual_df"])
            print_table(
                "The GLM's slopes", slopes[["estimate", "low", "high"]].assign(quasi_poisson_half_width=half_width)
            )


if __name__ == "__main__":
    main()
