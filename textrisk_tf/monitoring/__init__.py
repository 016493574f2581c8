"""Monitoring of a deployed model: drift, actual against expected, and the change from a previous model."""

from textrisk_tf.monitoring.result import Monitoring
from textrisk_tf.monitoring.scan import monitor

__all__ = ["Monitoring", "monitor"]
