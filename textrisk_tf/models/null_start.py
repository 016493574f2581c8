"""Initialization of a builder's model at the null model of its training rows."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.components.linear.layer import Linear
from textrisk_tf.components.neural.network import Network
from textrisk_tf.errors import InputError
from textrisk_tf.families import get_family
from textrisk_tf.models.keras_inputs import prepare_predict_inputs
from textrisk_tf.models.predictor import Predictor
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.solvers.null_model import fit_null_model


def adapt_predictor(predictor: Predictor, x: Any, y: Any, sample_weight: Any) -> None:
    """Assign the weights with which `predictor` is the null model. The other arguments are `RiskModel.adapt`'s."""
    schema = predictor.schema
    if not isinstance(x, tf.data.Dataset):
        arrays = _select_arrays(schema, x, y, sample_weight)
    elif x.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset x repeats forever. Pass adapt a finite one, such as x.take(100).")
    elif batches := [_select_arrays(schema, *keras.utils.unpack_x_y_sample_weight(batch)) for batch in x]:
        arrays = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    else:
        raise InputError("The dataset x has no batches.")

    # Every builder's first component has an intercept, and the weight 1.
    first_component, *other_components = predictor.components
    if isinstance(first_component, Network):
        first_component.head.adapt(**arrays)
    elif isinstance(first_component, Linear):
        coefficients = np.zeros(first_component.coefficients.shape)
        coefficients[0], _ = fit_null_model(list(map(get_family, schema.families)), **arrays)
        first_component.coefficients.assign(coefficients)
    else:
        raise InputError(f"The component '{first_component.name}' has no intercept. Call adapt on a builder's model.")
    for component in other_components:
        for weight in component.trainable_weights:
            weight.assign(np.zeros(weight.shape))


def _select_arrays(schema: Schema, x: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
    """Return the keyword arguments of `ExponentialFamilyHead.adapt` that are not None."""
    if y is None:
        raise InputError("adapt needs the outcomes y, as fit does.")
    inputs = prepare_predict_inputs(x, schema)
    arrays = {
        "y": y["lambda"] if isinstance(y, dict) else y,
        "exposure": inputs[schema.exposure] if schema.exposure else None,
        "offset": inputs[schema.offset] if schema.offset else None,
        "sample_weight": sample_weight,
    }
    return {name: values for name, values in arrays.items() if values is not None}
