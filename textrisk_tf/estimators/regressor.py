"""The base class of the estimators of counts and amounts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from textrisk_tf.dataset.fit_settings import RegressionSettings
from textrisk_tf.errors import InputError
from textrisk_tf.estimators.base import RiskEstimator
from textrisk_tf.estimators.rating import RatingTables, build_rating_tables
from textrisk_tf.families import get_family
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.schema.frames import as_names


@dataclass(kw_only=True, eq=False, repr=False)
class RiskRegressor(RegressionSettings, RegressorMixin, RiskEstimator):
    """The base of the regressors."""

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's expected outcome λ, exposure included.

        Args:
            X: A table with the columns that the model reads.

        Returns:
            An array `[rows]` for one target, and otherwise `[rows, targets]`. NaN marks a row that cannot be scored.
        """
        means = self.scorer_.predict_means(self._convert_to_frame(X))
        return means[:, 0] if means.shape[1] == 1 else means

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure the model on a table. Higher is better.

        Args:
            X: A table with the columns that the model reads.
            y: The outcomes, if the table does not hold them.
            sample_weight: Each row's weight, instead of the model's weight column.

        Returns:
            The share of the null model's deviance that is explained, averaged over the targets.
        """
        table = ScoredTable(self, self._convert_to_frame(X), y, sample_weight)
        if not (table.outcomes.weight[:, None] * ~np.isnan(table.outcomes.y)).any():
            raise InputError("No row has both an outcome and a positive weight to score on.")
        responses = table.outcomes.to_responses(table.families)
        eta = table.compute_eta(table.rates)
        explained_shares = []
        for family, response, target_eta in zip(table.families, responses, eta.T, strict=True):
            null_deviance = family.mean_deviance(response, family.compute_reference_shift(response))
            if null_deviance:
                deviance = family.mean_deviance(response, target_eta - table.outcomes.offset)
                explained_shares.append(1 - deviance / null_deviance)
            else:
                explained_shares.append(np.nan)
        return float(np.mean(explained_shares))

    def rating_tables(self, X: Any = None) -> RatingTables:
        """Express the model as a base rate and a table of relativities for each covariate and text.

        A GLM's tables reproduce `predict`. If trees or a network have a weight, the tables are an approximation that
        is fitted to the model's predictions on `X`, and the table "base" gives the `variation_kept`.

        Args:
            X: Typical rows with the columns that the model reads, which also give the volumes. Only an approximation
                requires them. Without them, the volumes are the numbers of training rows.

        Returns:
            A dict of frames: "base", and one for each covariate and text. Its attribute `rules` says how to combine
            them, and its method `save` writes a workbook.
        """
        return build_rating_tables(self._get_fitted_model(), None if X is None else self._convert_to_frame(X))

    def _get_config(self) -> RegressionSettings:
        if any(get_family(name).has_classes for name in as_names(self.family)):
            raise InputError("A regressor cannot use the multinomial family. Use TextRiskClassifier for classes.")
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = not all(
            get_family(name).is_additive for name in as_names(self.family or "poisson")
        )
        return tags
