"""What protecting `sex` does on NEISS: the test deviance, and the gap between women's and men's predictions."""

import pandas as pd

from benchmarks.common import TASKS, compute_unit_deviances, print_table
from textrisk_tf import TextRiskRegressor


def main() -> None:
    task = TASKS["neiss"]
    train = task.read_split("train")
    test = task.read_split("test")
    other_covariates = [name for name in task.covariates if name != "sex"]
    cases = {
        "sex as a covariate": {},
        "sex left out": {"covariates": other_covariates},
        "sex protected": {"covariates": other_covariates, "protected": ["sex"]},
    }
    is_female = test["sex"].str.lower().str.startswith("f")
    records = {}
    for case, settings in cases.items():
        model = TextRiskRegressor(**task.settings | settings, verbose=False).fit(train, "serious")
        predictions = model.predict(test)
        # The narratives open with the age and the sex, as in "78YOF".
        narratives = [test["text"].str.replace(r"(?i)(?<=YO)([FM])\b", sex, regex=True) for sex in "FM"]
        as_female, as_male = (model.predict(test.assign(text=texts)).mean() for texts in narratives)
        records[case] = {
            "deviance": compute_unit_deviances(task, test["serious"], predictions).mean(),
            "women over men": predictions[is_female].mean() / predictions[~is_female].mean(),
            "YOF over YOM": as_female / as_male,
        }
    print_table("NEISS, on test", pd.DataFrame(records).T)
    print(f"Observed, women over men: {test['serious'][is_female].mean() / test['serious'][~is_female].mean():.3f}")


if __name__ == "__main__":
    main()
