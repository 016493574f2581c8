"""Plots, number formatting and HTML rendering for tables of results."""
