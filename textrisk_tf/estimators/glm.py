"""The generalized linear model on covariates and n-grams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.components.linear import glm_summary
from textrisk_tf.components.ngrams.layer import NGrams
from textrisk_tf.dataset.fit_settings import Preset
from textrisk_tf.ensemble.stacking import GLM_COMPONENTS
from textrisk_tf.errors import InputError
from textrisk_tf.estimators import glm_tables, presets
from textrisk_tf.estimators.docstrings import with_inherited_arguments
from textrisk_tf.estimators.regressor import RiskRegressor
from textrisk_tf.layers import TfidfEncoder
from textrisk_tf.layers.base import Vocabulary

_NO_TABLE_MESSAGE = (
    "No table of coefficients reproduces this model's predictions, because it also uses the components {}. Use "
    "reasons(), or fit without components=."
)


@with_inherited_arguments
@dataclass(kw_only=True, eq=False, repr=False)
class GLMRegressor(RiskRegressor):
    """A GLM on covariates, on the words and phrases of texts, or on both.

    With covariates only it is unpenalized and has statsmodels' results. The held-out figures come from fits without
    those rows; the model that is kept is then fitted on all the rows passed to `fit`.

    Args:
        penalty: The ridge strength, as scikit-learn's `alpha`, on TF-IDF and standardized covariates.
            By default none without a text, and with one whatever cross-validates best.
        ngrams: The maximum number of words in a term, from 1 to 3.

    Example:
        >>> from textrisk_tf.data import simulate_claims
        >>> tariff = GLMRegressor(covariates=["speed", "region"], exposure="years", verbose=False)
        >>> tariff.fit(simulate_claims(600), "claims").coefficients().shape[0]
        4
    """

    kind = "GLMRegressor"
    presets = presets.GLM

    penalty: float | None = None
    ngrams: int = 2

    def coefficients(self) -> pd.DataFrame:
        """Return the coefficients of the intercept and the covariates, as `predict` applies them.

        The intercept includes the balance shift and any large-loss load.

        Returns:
            A table with each `estimate`, its `std_error`, `z`, `p_value` and 95% interval, and a note on any that has
            no ordinary estimate.
        """
        fits = self._get_glm_fits()
        self._require_only_glm_components()
        return glm_summary.build_coefficient_table(fits)

    def statistics(self) -> pd.DataFrame:
        """Return the statistics of the fit.

        Returns:
            A row for each target, with its deviance and null deviance. An unpenalized fit also has its dispersion,
            log-likelihood and AIC.
        """
        return pd.DataFrame.from_dict({name: fit["statistics"] for name, fit in self._get_glm_fits().items()}, "index")

    def text_coefficients(self) -> pd.DataFrame:
        """Return the coefficients of the words and phrases, as `predict` applies them.

        Each multiplies 1 + log(count) of its term, unless `text_idf` returns weights. A negated word is shown as
        "no fracture", as in `tokenize`.

        Returns:
            A row for each term and a column for each target. With several texts, the index has the text's name first.
        """
        self._require_only_glm_components()
        weights = self.model_.predictor.get_weights_by_name().get("ngrams", 1.0)
        return self._tabulate_terms(lambda encoder: encoder.coefficients.numpy() * weights, self.schema_.targets)

    def subword_coefficients(self) -> pd.DataFrame:
        """Return the coefficients of the runs of four characters, which apply only to words outside the vocabulary.

        Such a word's coefficient is the sum over its runs, where "<" and ">" mark its ends. A known word's entry in
        `text_coefficients` already includes its runs.

        Returns:
            A row for each run, if the model has any, and a column for each target. With several texts, the index has
            the text's name first.
        """
        self._require_only_glm_components()
        weights = self.model_.predictor.get_weights_by_name().get("ngrams", 1.0)
        component = self.model_.component("ngrams")
        targets = list(self.schema_.targets)
        tables = {}
        for text in self._get_encoders():
            layer = component.get_subword_layer(text) if isinstance(component, NGrams) else None
            subwords = [] if layer is None else list(Vocabulary(layer.packed_subwords))
            values = np.zeros((0, len(targets))) if layer is None else layer.coefficients.numpy() * weights
            tables[text] = pd.DataFrame(values, pd.Index(subwords, dtype=str, name="subword"), targets)
        return _concatenate_text_tables(tables)

    def text_idf(self) -> pd.Series | None:
        """Return each term's inverse document frequency, if the model uses TF-IDF.

        A term's value is then (1 + log(count)) × idf, or count × idf under `preset="paper"`, and the values of each
        text are divided by their Euclidean norm.

        Returns:
            A series with the index of `text_coefficients`, or None if a term's value is 1 + log(count).
        """
        idf = self._tabulate_terms(lambda encoder: encoder.idf.numpy(), ["idf"])["idf"]
        return idf if any(encoder.normalised for encoder in self._get_encoders().values()) else None

    def summary(self) -> str:
        """Describe the fit, as statsmodels' `summary` does.

        Returns:
            The statistics and the table of coefficients, as text.
        """
        fits = self._get_glm_fits()
        encoders = self._get_encoders().values()
        footer = []
        if other_components := glm_tables.find_other_components(self.model_):
            fits = {
                target: fit | {"terms": [], "estimates": [], "errors": [], "notes": []} for target, fit in fits.items()
            }
            footer.append(_NO_TABLE_MESSAGE.format(other_components))
        elif any(encoder.normalised for encoder in encoders):
            footer.append("text_coefficients() apply to unit-length TF-IDF vectors, with the weights of text_idf().")
        elif encoders:
            footer.append("text_coefficients() apply to 1 + log(count) of each term.")
        return glm_summary.format_summary(fits, sum(encoder.term_count for encoder in encoders), footer)

    def _count_splits(self, preset: Preset) -> int:
        # A fit on covariates alone, or with a stated penalty, has nothing to select.
        is_fixed = self.penalty is not None or (self.text is None and self.covariates is not None)
        return 0 if is_fixed and GLM_COMPONENTS.issuperset(preset.components) else super()._count_splits(preset)

    def _require_only_glm_components(self) -> None:
        if other_components := glm_tables.find_other_components(self.model_):
            raise InputError(_NO_TABLE_MESSAGE.format(other_components))

    def _tabulate_terms(self, get_values: Callable[[TfidfEncoder], np.ndarray], columns: Sequence[str]) -> pd.DataFrame:
        tables = {}
        for text, encoder in self._get_encoders().items():
            labels = glm_tables.format_term_labels(self.model_, encoder.get_vocabulary())
            tables[text] = pd.DataFrame(get_values(encoder), pd.Index(labels, name="term"), list(columns))
        return _concatenate_text_tables(tables)

    def _get_encoders(self) -> dict[str, TfidfEncoder]:
        return glm_tables.get_term_encoders(self._get_fitted_model())

    def _get_glm_fits(self) -> dict[str, dict[str, Any]]:
        """Return each target's coefficients and statistics, with the n-grams' penalty if there is one."""
        if "glm" not in self.card_:
            raise InputError("A table of coefficients needs the component 'linear'.")
        fits = glm_tables.compute_applied_coefficients(self.model_)
        penalties = self.card_.get("text_penalties", {})
        for target, fit in fits.items():
            penalty = penalties.get(target) or fit["statistics"]["penalty"]
            fits[target] = fit | {"statistics": fit["statistics"] | {"penalty": penalty}}
        return fits


def _concatenate_text_tables(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    if not tables:
        raise InputError("This GLM reads no text.")
    return pd.concat(tables, names=["text"]) if len(tables) > 1 else tables.popitem()[1]
