"""A refit of a network: starting from the previous weights, and staying near them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.components.neural.network import Network, select_network_covariates
from textrisk_tf.components.neural.train_step import TrainStep
from textrisk_tf.ensemble.trust_region import TrustRegion
from textrisk_tf.layers import HANEncoder

_SAMPLE_SIZE = 1000


def copy_weights(previous: Network, network: Network) -> None:
    """Make `network` compute what `previous` does. A new word starts as the unknown word, and a new level at zero.

    A new word that has a frozen, pretrained vector keeps that.
    """
    for previous_encoder, encoder in zip(previous.encoders, network.encoders, strict=True):
        for source, target in zip(_list_weights(previous_encoder), _list_weights(encoder), strict=True):
            values = source.numpy()
            if isinstance(encoder, HANEncoder) and target is encoder.embedding.embeddings:
                words = list(encoder.get_vocabulary())
                indices = np.r_[0, previous_encoder.embedding.table.lookup(tf.constant(words, tf.string))]
                # The vector of a digit shape, which starts with a space, is added to the word's own.
                is_new_shape = (indices == 0) & [False, *(word.startswith(" ") for word in words)]
                is_new_row = (indices == 0)[:, None] & encoder.settings.frozen_embeddings
                values = np.where(is_new_row, target.numpy(), values[indices] * ~is_new_shape[:, None])
            target.assign(values)

    # Each covariate's features may have grown at their end.
    previous_widths, widths = (
        np.array([column.width for column in select_network_covariates(layer.schema)], int)
        for layer in (previous, network)
    )
    insertion_indices = np.repeat(network.text_width + np.cumsum(previous_widths), widths - previous_widths)
    for previous_layer, layer in ((previous.hidden, network.hidden), (previous.head, network.head)):
        for source, target in (
            zip(previous_layer.weights, layer.weights, strict=True) if layer and previous_layer else ()
        ):
            values = source.numpy()
            target.assign(np.insert(values, insertion_indices, 0.0, -2) if values.shape != target.shape else values)


@contextmanager
def limit_weight_changes(train_step: TrainStep) -> Iterator[None]:
    """In a refit, shorten the change that the block makes to the weights until the network is in its trust region."""
    dataset = train_step.dataset
    if dataset.previous is None:
        yield
        return
    # The rows are in the order of their hashes, so the first ones are a random sample.
    row_indices = dataset.splits.fit_indices[:_SAMPLE_SIZE]
    initial_values = [variable.numpy() for variable in train_step.variables]
    initial_eta = train_step.predict_etas(row_indices).mean(axis=0)
    yield
    changes = dataset.schema.split_by_outcome(train_step.predict_etas(row_indices).mean(axis=0) - initial_eta)
    outcomes = dataset.split_by_outcome(initial_eta + train_step.base_etas[:, row_indices].mean(axis=0))
    relative_size = max(
        TrustRegion(dataset.previous, family, response.take(row_indices), eta).compute_relative_size(change)
        for (family, response, eta), change in zip(outcomes, changes, strict=True)
    )
    for variable, initial in zip(train_step.variables, initial_values, strict=True):
        variable.assign(initial + (variable.numpy() - initial) / max(relative_size, 1.0))


def _list_weights(layer: Any) -> list[Any]:
    """Return the weights in an order that does not depend on which of them are trainable."""
    sublayers = layer._flatten_layers()
    return [
        weight
        for sublayer in sublayers
        for weight in sorted(sublayer._trainable_variables + sublayer._non_trainable_variables, key=lambda w: w.name)
    ]
