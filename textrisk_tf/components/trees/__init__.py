"""The tree component: gradient-boosted trees that XGBoost fits and core TensorFlow ops evaluate."""
