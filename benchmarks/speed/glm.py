"""The text GLM against TfidfVectorizer with scikit-learn's solver: the same terms and penalty."""

from unittest import mock

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.pipeline import make_pipeline

from benchmarks.common import TASKS, measure_throughput, print_table
from textrisk_tf import GLMRegressor
from textrisk_tf.models import risk_model

_PENALTY = 3e-4


def compare_solvers(name: str, target: str) -> None:
    task = TASKS[name]
    text = task.text
    train = task.read_split("train")
    test = task.read_split("test")
    vectorizer_settings = {"ngram_range": (1, 2), "min_df": 5, "sublinear_tf": True, "token_pattern": r"\w+"}
    peer = make_pipeline(TfidfVectorizer(**vectorizer_settings), PoissonRegressor(alpha=_PENALTY, max_iter=1000))
    models = {
        "ours": (GLMRegressor(text=text, penalty=_PENALTY, verbose=False), lambda frame: frame),
        "scikit-learn": (peer, lambda frame: frame[text]),
    }
    fits = {
        label: (lambda model=model, get_inputs=get_inputs: model.fit(get_inputs(train), train[target]), len(train))
        for label, (model, get_inputs) in models.items()
    }
    table = measure_throughput(fits, round_count=2)
    deviances = [
        mean_poisson_deviance(test[target], model.predict(get_inputs(test))) for model, get_inputs in models.values()
    ]
    print_table(f"Fitting {target}, rows per second", table.assign(deviance=deviances))
    scores = {
        label: (lambda model=model, get_inputs=get_inputs: model.predict(get_inputs(train)), len(train))
        for label, (model, get_inputs) in models.items()
    }
    # A model scores its first batches eagerly, so these times would otherwise include its tracing.
    with mock.patch.object(risk_model, "_MAX_EAGER_BATCHES", 0):
        print_table(f"Scoring {name} from raw text, rows per second", measure_throughput(scores, round_count=2))


if __name__ == "__main__":
    compare_solvers("nmvccs", "people")
    compare_solvers("derailed", "derailed")
