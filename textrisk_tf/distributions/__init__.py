"""Predictive distributions: quantiles, exceedance probabilities and layer costs around a predicted mean."""
