"""Exponential families: link, deviance, variance function, outcome range and likelihood."""

from textrisk_tf.families.base import Bounds, Family, Response
from textrisk_tf.families.links import NUMPY, TENSORFLOW
from textrisk_tf.families.registry import get_family

__all__ = ["NUMPY", "TENSORFLOW", "Bounds", "Family", "Response", "get_family"]
