"""A classifier of several hundred classes: NEISS's product codes, from the narrative."""

import resource
import time
import warnings

import pandas as pd

from benchmarks.common import TASKS, measure_throughput, print_table
from textrisk_tf import DataWarning, TextRiskClassifier


def main() -> None:
    warnings.simplefilter("ignore", DataWarning)
    train, test = map(TASKS["neiss"].read_split, ("train", "test"))
    start = time.process_time()
    model = TextRiskClassifier(text="text").fit(train, "product")
    results = {
        "classes": len(model.classes_),
        "CPU seconds": time.process_time() - start,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "accuracy on test": model.score(test, "product"),
    }
    print_table(f"A fit on {len(train):,} rows", pd.Series(results))
    scoring = {"probabilities": model.predict_proba, "reasons": model.reasons}
    candidates = {name: (lambda score=score: score(test), len(test)) for name, score in scoring.items()}
    print_table("Rows per second", measure_throughput(candidates, round_count=2))


if __name__ == "__main__":
    main()
