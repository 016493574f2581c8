"""Rating tables: a regressor as a base rate and one table of relativities for each covariate and text."""

from textrisk_tf.estimators.rating.table_set import RatingTables
from textrisk_tf.estimators.rating.tabulation import build_rating_tables

__all__ = ["RatingTables", "build_rating_tables"]
