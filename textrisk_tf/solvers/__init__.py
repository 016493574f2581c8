"""Solvers for the coefficients of penalized and unpenalized GLMs, in float64."""
