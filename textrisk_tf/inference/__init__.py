"""Scoring of tables with a fitted model, and conversion of its outputs to tables."""
