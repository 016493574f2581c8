"""Link functions, written once for NumPy and TensorFlow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from textrisk_tf.families.gamma_tail import compute_log_gamma_tail

Array = Any

# exp(40) is 2e17, which exceeds any real count or amount.
_MAX_EXPONENT = 40.0


@dataclass(frozen=True)
class ArrayOps:
    """The array functions whose names or signatures differ between NumPy and TensorFlow."""

    exp: Callable[..., Array]
    log: Callable[..., Array]
    minimum: Callable[..., Array]
    xlogy: Callable[..., Array]
    softplus: Callable[..., Array]
    sigmoid: Callable[..., Array]
    log_softmax: Callable[..., Array]
    sum: Callable[..., Array]
    where: Callable[..., Array]
    erfc: Callable[..., Array]
    # (shape, x): log P(X > x) for a standard gamma, for x up to `get_max_gamma_argument(shape)`.
    log_gamma_tail: Callable[..., Array]
    # (mask, function, x): function(x) where `mask` is true, and 0 elsewhere.
    apply_where: Callable[..., Array]


def _apply_where_numpy(mask: np.ndarray, function: Callable[..., np.ndarray], x: np.ndarray) -> np.ndarray:
    result = np.zeros(len(mask))
    result[mask] = function(x[mask])
    return result


def _apply_where_tensorflow(mask: tf.Tensor, function: Callable[..., tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    # Replacing the masked inputs, instead of the outputs, keeps NaN out of the gradient.
    return function(tf.where(mask, x, tf.ones_like(x))) * tf.cast(mask, x.dtype)


NUMPY = ArrayOps(
    exp=np.exp,
    log=np.log,
    minimum=np.minimum,
    xlogy=special.xlogy,
    softplus=lambda x: np.logaddexp(0.0, x),
    sigmoid=special.expit,
    log_softmax=lambda x: special.log_softmax(x, -1),
    sum=np.sum,
    where=np.where,
    erfc=special.erfc,
    log_gamma_tail=compute_log_gamma_tail,
    apply_where=_apply_where_numpy,
)
TENSORFLOW = ArrayOps(
    exp=tf.exp,
    log=tf.math.log,
    minimum=tf.minimum,
    xlogy=tf.math.xlogy,
    softplus=tf.nn.softplus,
    sigmoid=tf.sigmoid,
    log_softmax=tf.nn.log_softmax,
    sum=tf.reduce_sum,
    where=tf.where,
    erfc=tf.math.erfc,
    log_gamma_tail=lambda shape, x: tf.math.log(tf.math.igammac(tf.constant(shape, x.dtype), x)),
    apply_where=_apply_where_tensorflow,
)


def compute_bounded_exp(x: Array, ops: ArrayOps) -> Array:
    """Return exp(x), extended linearly above 40 so that an extreme η has a finite loss and a nonzero gradient."""
    clipped_x = ops.minimum(x, _MAX_EXPONENT)
    return ops.exp(clipped_x) * (1.0 + (x - clipped_x))


class Link:
    """The identity link, which is also the base class of the other links.

    Attributes:
        name: The name of the link function.
        scale: The quantity that a row's reasons decompose: "mean" or "odds".
        boundary_means: The means that correspond to an infinite η.
    """

    name = "identity"
    scale = "mean"
    boundary_means: tuple[float, ...] = ()

    def link(self, mean: Array, ops: ArrayOps = NUMPY) -> Array:
        """Return the linear predictor η for `mean`."""
        return mean

    def inverse(self, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        """Return the mean for the linear predictor `eta`."""
        return eta

    def inverse_derivative(self, mean: np.ndarray) -> np.ndarray:
        """Return d mean / d η. Unlike glum's method of this name, it takes the mean instead of η."""
        return np.ones_like(mean)

    def normalize(self, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        """Return `eta` in a form in which each column can be interpreted without the others."""
        return eta


class LogLink(Link):
    """The link η = log(mean)."""

    name = "log"
    boundary_means: tuple[float, ...] = (0.0,)

    def link(self, mean: Array, ops: ArrayOps = NUMPY) -> Array:
        return ops.log(mean + 1e-300)

    def inverse(self, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        return compute_bounded_exp(eta, ops)

    def inverse_derivative(self, mean: np.ndarray) -> np.ndarray:
        return mean


class LogitLink(Link):
    """The link η = log(mean / (1 − mean))."""

    name = "logit"
    scale = "odds"
    boundary_means = (0.0, 1.0)

    def link(self, mean: Array, ops: ArrayOps = NUMPY) -> Array:
        return ops.log(mean + 1e-300) - ops.log(1.0 - mean + 1e-300)

    def inverse(self, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        return ops.sigmoid(eta)

    def inverse_derivative(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1.0 - mean)


class SoftmaxLink(LogLink):
    """The link whose inverse is the softmax over the last axis, which indexes the classes."""

    name = "softmax"
    scale = "odds"
    boundary_means = (0.0, 1.0)

    def inverse(self, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        return ops.exp(self.normalize(eta, ops))

    def normalize(self, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        return ops.log_softmax(eta)
