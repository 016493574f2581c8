"""Baseline models. Each is fitted on `train`, tuned on `valid`, and returned as a function from a frame to λ."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer

from benchmarks.common import Task, compute_unit_deviances
from textrisk_tf import embed

Predictor = Callable[[pd.DataFrame], np.ndarray]
# scikit-learn's default drops one-character words such as "2".
WORD_PATTERN = r"\w+"


@dataclass
class Problem:
    task: Task
    target: str
    train: pd.DataFrame
    valid: pd.DataFrame

    @property
    def numeric(self) -> list[str]:
        return list(self.train[self.task.covariates].select_dtypes("number"))

    @property
    def categorical(self) -> list[str]:
        return [name for name in self.task.covariates if name not in self.numeric]

    @property
    def is_binomial(self) -> bool:
        return self.task.family == "binomial"

    @property
    def has_spaces(self) -> bool:
        texts = self.train[self.task.text]
        return texts.str.count(" ").sum() > texts.str.len().sum() / 30

    @property
    def backbone(self) -> str:
        """The MiniLM to fine-tune. The English one lacks most characters of a script without spaces."""
        name = "all-MiniLM-L6-v2" if self.has_spaces else "paraphrase-multilingual-MiniLM-L12-v2"
        return f"sentence-transformers/{name}"

    @property
    def vectorizer_settings(self) -> dict[str, str]:
        """A vectorizer's settings: words, or characters for a script without spaces."""
        return {"token_pattern": WORD_PATTERN if self.has_spaces else r"\w"}

    def get_features(self, frame: pd.DataFrame) -> pd.DataFrame:
        levels = frame[self.categorical].astype(str)
        return pd.concat([frame[self.task.text].fillna(""), frame[self.numeric].astype(float), levels], axis=1)

    def apply_link(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean) if self.is_binomial else np.log(mean)

    def invert_link(self, eta: np.ndarray) -> np.ndarray:
        return special.expit(eta) if self.is_binomial else np.exp(eta)

    def predict_null(self, frame: pd.DataFrame) -> np.ndarray:
        return self.train[self.target].sum() / self.task.get_exposure(self.train).sum() * self.task.get_exposure(frame)

    def get_relative_outcomes(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the outcomes divided by the null prediction, and the weights that keep the likelihood equivalent."""
        y = frame[self.target].to_numpy(float)
        return y if self.is_binomial else y / self.predict_null(frame), self.task.get_exposure(frame)

    def predict_means(self, model: Any, design: Any, frame: pd.DataFrame) -> np.ndarray:
        """Return λ from a scikit-learn model that was fitted to `get_relative_outcomes`."""
        return (
            model.predict_proba(design)[:, 1] if self.is_binomial else model.predict(design) * self.predict_null(frame)
        )

    def compute_validation_deviance(self, means: np.ndarray) -> float:
        return compute_unit_deviances(self.task, self.valid[self.target], means).mean()

    def balance_if_better(self, predict: Predictor) -> Predictor:
        if self.is_binomial:
            return predict
        validation_means = predict(self.valid)
        factors = (1.0, self.train[self.target].sum() / predict(self.train).sum())
        factor = min(factors, key=lambda factor: self.compute_validation_deviance(factor * validation_means))
        return lambda frame: factor * predict(frame)


def fit_null(problem: Problem) -> Predictor:
    return problem.predict_null


def build_ridge_transformer(problem: Problem, text_features: Any) -> Any:
    return make_column_transformer(
        (text_features, problem.task.text),
        (make_pipeline(SimpleImputer(), SplineTransformer(6, knots="quantile")), problem.numeric),
        (MissingIndicator(features="all"), problem.numeric),
        (OneHotEncoder(handle_unknown="ignore"), problem.categorical),
    )


def _fit_ridge(problem: Problem, text_features: Any) -> Predictor:
    transformer = build_ridge_transformer(problem, text_features)
    design = transformer.fit_transform(problem.get_features(problem.train))
    validation_design = transformer.transform(problem.get_features(problem.valid))
    solver_settings = {"warm_start": True, "max_iter": 300, "tol": 1e-6}
    if problem.is_binomial:
        model = LogisticRegression(**solver_settings)
    else:
        model = TweedieRegressor(power=problem.task.power, link="log", **solver_settings)
    trials = []
    for alpha in 10 ** np.arange(-1.5, -7, -0.5):
        model.set_params(**{"C": 1 / (alpha * len(problem.train))} if problem.is_binomial else {"alpha": alpha})
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(design, *problem.get_relative_outcomes(problem.train))
        score = problem.compute_validation_deviance(problem.predict_means(model, validation_design, problem.valid))
        trials.append((score, model.coef_.copy(), model.intercept_.copy()))
        if len(trials) > 2 and trials[-1][0] > trials[-2][0] > trials[-3][0]:
            break
    _, model.coef_, model.intercept_ = min(trials, key=lambda trial: trial[0])
    return problem.balance_if_better(
        lambda frame: problem.predict_means(model, transformer.transform(problem.get_features(frame)), frame)
    )


def build_tfidf_vectorizer(problem: Problem) -> TfidfVectorizer:
    return TfidfVectorizer(ngram_range=(1, 2), min_df=3, sublinear_tf=True, **problem.vectorizer_settings)


def fit_tfidf_glm(problem: Problem) -> Predictor:
    return _fit_ridge(problem, build_tfidf_vectorizer(problem))


@cache
def _embed_cached(texts: tuple[str, ...]) -> np.ndarray:
    # `embed` matches sentence-transformers, except that it does not truncate long texts.
    return embed(texts)


def fit_minilm_glm(problem: Problem) -> Predictor:
    return _fit_ridge(problem, FunctionTransformer(lambda texts: _embed_cached(tuple(texts))))


def fit_minilm_tuned(problem: Problem) -> Predictor:
    """Fine-tune all layers of MiniLM, with the ridge peers' covariate columns joined at the head."""
    from benchmarks.fine_tuned_peer import FineTuningConfig, Inputs, fine_tune

    transformer = build_ridge_transformer(problem, "drop").set_params(sparse_threshold=0)
    transformer.fit(problem.get_features(problem.train))

    def build_inputs(frame: pd.DataFrame) -> Inputs:
        features = problem.get_features(frame)
        offsets = problem.apply_link(problem.predict_null(frame))
        return Inputs(features[problem.task.text].tolist(), transformer.transform(features), offsets)

    predict_eta = fine_tune(
        build_inputs(problem.train),
        problem.train[problem.target].to_numpy(float),
        None if problem.is_binomial else problem.task.power,
        build_inputs(problem.valid),
        lambda eta: problem.compute_validation_deviance(problem.invert_link(eta)),
        FineTuningConfig(problem.backbone),
    )
    return problem.balance_if_better(lambda frame: problem.invert_link(predict_eta(build_inputs(frame))))


def fit_count_transformer(problem: Problem) -> Callable[[pd.DataFrame], sparse.csr_matrix]:
    counts = CountVectorizer(ngram_range=(1, 3), min_df=10, dtype=np.float32, **problem.vectorizer_settings)
    transformer = make_column_transformer(
        (counts, problem.task.text),
        ("passthrough", problem.numeric),
        (OneHotEncoder(handle_unknown="ignore"), problem.categorical),
    ).fit(problem.get_features(problem.train))
    return lambda frame: sparse.csr_matrix(transformer.transform(problem.get_features(frame)))


def train_lightgbm(objective: dict[str, Any], train: Any, valid: Any) -> Any:
    import lightgbm

    settings = {"num_leaves": 15, "learning_rate": 0.06, "feature_fraction": 0.3, "verbose": -1, "force_col_wise": True}
    return lightgbm.train(
        settings | objective, train, 3000, [valid], callbacks=[lightgbm.early_stopping(50, verbose=False)]
    )


def fit_lightgbm(problem: Problem) -> Predictor:
    import lightgbm

    to_design = fit_count_transformer(problem)

    def build_dataset(frame: pd.DataFrame) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            to_design(frame), frame[problem.target], init_score=problem.apply_link(problem.predict_null(frame))
        )

    objective = "binary" if problem.is_binomial else problem.task.family.partition(":")[0]
    trees = train_lightgbm({"objective": objective}, build_dataset(problem.train), build_dataset(problem.valid))
    return problem.balance_if_better(
        lambda frame: problem.invert_link(
            trees.predict(to_design(frame), raw_score=True) + problem.apply_link(problem.predict_null(frame))
        )
    )


CATBOOST_PARAMETERS = {"rsm": 0.3, "early_stopping_rounds": 50, "verbose": False, "allow_writing_files": False}


def build_catboost_pool(problem: Problem, frame: pd.DataFrame, y: Any = None, weight: Any = None) -> Any:
    import catboost

    features = problem.get_features(frame)
    text = problem.task.text
    if not problem.has_spaces:
        features[text] = features[text].map(" ".join)
    return catboost.Pool(features, y, problem.categorical, [text], weight=weight)


def fit_catboost(problem: Problem) -> Predictor:
    import catboost

    def build_pool(frame: pd.DataFrame) -> catboost.Pool:
        y, weight = problem.get_relative_outcomes(frame)
        return build_catboost_pool(problem, frame, y, weight / weight.mean())

    if problem.is_binomial:
        trees = catboost.CatBoostClassifier(600, 0.1, **CATBOOST_PARAMETERS).fit(
            build_pool(problem.train), eval_set=build_pool(problem.valid)
        )
        return lambda frame: trees.predict_proba(build_pool(frame))[:, 1]
    # CatBoost has no gamma loss, so this is the nearest Tweedie.
    loss = "Poisson" if problem.task.power == 1 else f"Tweedie:variance_power={min(problem.task.power, 1.99)}"
    trees = catboost.CatBoostRegressor(600, 0.1, loss_function=loss, **CATBOOST_PARAMETERS)
    trees.fit(build_pool(problem.train), eval_set=build_pool(problem.valid))
    return problem.balance_if_better(
        lambda frame: trees.predict(build_pool(frame), "Exponent") * problem.predict_null(frame)
    )


def fit_skrub(problem: Problem) -> Predictor:
    """Fit skrub's `TableVectorizer` and scikit-learn's boosting, with the Poisson loss for a Tweedie target."""
    import skrub

    transformer = skrub.TableVectorizer(high_cardinality=skrub.StringEncoder(random_state=0))
    design = transformer.fit_transform(problem.get_features(problem.train))
    validation_design = transformer.transform(problem.get_features(problem.valid))
    trials = []
    for iteration_count in (25, 50, 100, 200, 400):
        settings = {"max_iter": iteration_count, "learning_rate": 0.06, "max_leaf_nodes": 15, "early_stopping": False}
        if problem.is_binomial:
            model = HistGradientBoostingClassifier(**settings)
        else:
            model = HistGradientBoostingRegressor(loss="gamma" if problem.task.power == 2 else "poisson", **settings)
        model.fit(design, *problem.get_relative_outcomes(problem.train))
        trials.append(
            (problem.compute_validation_deviance(problem.predict_means(model, validation_design, problem.valid)), model)
        )
    best_model = min(trials, key=lambda trial: trial[0])[1]
    return problem.balance_if_better(
        lambda frame: problem.predict_means(best_model, transformer.transform(problem.get_features(frame)), frame)
    )


PEERS = {
    "null": fit_null,
    "tfidf_glm": fit_tfidf_glm,
    "lightgbm": fit_lightgbm,
    "catboost": fit_catboost,
    "minilm_glm": fit_minilm_glm,
    "minilm_tuned": fit_minilm_tuned,
    "skrub": fit_skrub,
}
