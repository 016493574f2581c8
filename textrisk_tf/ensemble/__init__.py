"""Combination of the fitted components: selection of settings, stacking weights and calibration of the level."""
