"""Metrics and their bootstrap intervals, as functions of arrays. `textrisk_tf.evaluation` exports the public ones."""
