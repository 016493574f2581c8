"""The HAN paper's table, with its presets: its GLM, and its HAN over seven seeds, on the number of vehicles."""

import argparse

from sklearn.metrics import mean_poisson_deviance

from benchmarks.common import TASKS, print_table
from textrisk_tf import GLMRegressor, HANRegressor
from textrisk_tf.evaluation import seed_summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=7)
    parser.add_argument("--all-targets", action="store_true", help="the HAN also learns people and injured")
    options = parser.parse_args()
    task = TASKS["nmvccs"]
    train, valid, test = map(task.read_split, ("train", "valid", "test"))

    def compute_test_deviance(estimator_class: type[GLMRegressor | HANRegressor], seed: int) -> float:
        model = estimator_class(text="summary", preset="paper", seed=seed, verbose=False)
        targets = task.targets if options.all_targets and estimator_class is HANRegressor else ["vehicles"]
        model.fit(train, targets, validation_data=valid)
        result = mean_poisson_deviance(test["vehicles"], model.predict_table(test)["vehicles_pred"])
        print(
            f"{estimator_class.__name__}, seed {seed}: {result:.4f}, best epoch {model.card_.get('best_epoch')}",
            flush=True,
        )
        return result

    seeds = range(options.seeds)
    glm_deviance = compute_test_deviance(GLMRegressor, 0)
    print_table(
        "The HAN's deviance on test, against the GLM's",
        seed_summary([compute_test_deviance(HANRegressor, seed) for seed in seeds], glm_deviance),
    )


if __name__ == "__main__":
    main()
