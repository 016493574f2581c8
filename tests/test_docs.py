import os
import re
import shlex
import shutil
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from tests.graph_optimization import reduce_first_call_cost
from tests.model_cache import cache_loaded_models
from tests.support import PROJECT_ROOT, run_command, run_python
from textrisk_tf import read_table
from textrisk_tf.components.neural import han_learner
from textrisk_tf.estimators import RiskEstimator
from textrisk_tf.explain import predictors

# In reading order: each page goes on from the ones before it.
PAGES = (
    "tutorial your-data text notes models amounts classes explanations evaluation backtests rating-tables report "
    "fairness monitoring refits experiments serving batch api"
)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    # In a new process, since Spark's JVM keeps the working directory of the test that first started it.
    run_python("-m", "tests.test_docs", tmp_path, cwd=PROJECT_ROOT)


def reduce_default_iterations():
    """Whether an example runs does not depend on the number of epochs, of folds or of deletions of a term."""
    for name in ("CONVOLUTIONAL_HAN_TRAINING", "RECURRENT_HAN_TRAINING"):
        setattr(han_learner, name, replace(getattr(han_learner, name), epochs=1))
    count_splits = RiskEstimator._count_splits
    RiskEstimator._count_splits = lambda estimator, preset: min(count_splits(estimator, preset), 2)
    mock.patch.object(predictors, "_DEFAULT_DELETIONS", 3).start()


def run_examples(directory):
    os.chdir(directory)
    names = {}
    for page in [*(PROJECT_ROOT / "docs" / f"{page}.md" for page in PAGES.split()), PROJECT_ROOT / "README.md"]:
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
            if "pyspark" in code and not (find_spec("pyspark") and shutil.which("java")):
                continue
            if language == "python":
                exec(compile(code, page, "exec"), names)
            else:
                for line in code.replace("\\\n", "").splitlines():
                    assert run_command(*shlex.split(line)[1:]) == 0, line
    assert (directory / "models" / "claims" / "1").is_dir()
    if (directory / "by_age_from_spark").exists():
        from_spark = read_table("by_age_from_spark").sort_values(["claim", "age_days"])
        assert from_spark.to_dict("list") == names["by_age"].to_dict("list")


def test_links_between_pages_resolve():
    for page in [PROJECT_ROOT / "README.md", *(PROJECT_ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([^):#]+)(?:#([^)]*))?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text())
                assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


if __name__ == "__main__":
    reduce_first_call_cost()
    reduce_default_iterations()
    with cache_loaded_models():
        run_examples(Path(sys.argv[1]))
