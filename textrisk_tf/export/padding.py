"""Padding of outputs to dense tensors, which are all that a server returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf


def pad_outputs(outputs: dict[str, Any]) -> dict[str, tf.Tensor]:
    """Return `outputs` with each ragged tensor padded to its longest row."""
    return {
        name: values.to_tensor(_get_padding_value(np.dtype(values.dtype.as_numpy_dtype)))
        if isinstance(values, tf.RaggedTensor)
        else values
        for name, values in outputs.items()
    }


def concatenate_padded(batches: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate one output's batches, which a server pads to different widths. Bytes are decoded as UTF-8."""
    # JSON gives an array without elements neither its dtype nor its inner axes.
    reference = max(batches, key=np.size)
    row_shape = np.max([batch.shape for batch in batches if batch.ndim == reference.ndim], 0)[1:]
    dtype = np.dtype(object) if reference.dtype.kind == "U" else reference.dtype
    result = np.full((sum(map(len, batches)), *row_shape), _get_padding_value(dtype), dtype)
    start = 0
    for batch in batches:
        if batch.size:
            values = np.strings.decode(batch.astype(bytes), "utf-8", "replace") if batch.dtype == object else batch
            result[start : start + len(batch), *map(slice, batch.shape[1:])] = values
        start += len(batch)
    return result


def _get_padding_value(dtype: np.dtype) -> Any:
    return {"O": "", "i": -1, "b": False}.get(dtype.kind, 0)
