"""Casting Arrow's view types, which pandas can hold but can neither filter nor index."""

from typing import Any

import pandas as pd
import pyarrow as pa


def is_view_dtype(dtype: Any) -> bool:
    """Return whether `dtype` is `string_view`, `binary_view` or a dictionary of either."""
    if not isinstance(dtype, pd.ArrowDtype):
        return False
    return get_offset_type(dtype.pyarrow_dtype) != dtype.pyarrow_dtype


def cast_view_column(values: pd.Series) -> pd.Series:
    """Return `values` with a view dtype cast to the equivalent offset-based dtype."""
    dtype = values.dtype
    if not (isinstance(dtype, pd.ArrowDtype) and is_view_dtype(dtype)):
        return values
    # Series.astype does not support view types.
    array = pa.array(values).cast(get_offset_type(dtype.pyarrow_dtype))
    return pd.Series(pd.arrays.ArrowExtensionArray(array), values.index, name=values.name)


def cast_view_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with its view columns cast, without modifying the original."""
    view_indices = [index for index, dtype in enumerate(frame.dtypes) if is_view_dtype(dtype)]
    if view_indices:
        frame = frame.copy(deep=False)
    for index in view_indices:
        frame.isetitem(index, cast_view_column(frame.iloc[:, index]).array)
    return frame


def get_offset_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return the offset-based equivalent of a view type. Any other type is returned unchanged."""
    if pa.types.is_dictionary(arrow_type):
        return pa.dictionary(arrow_type.index_type, get_offset_type(arrow_type.value_type), arrow_type.ordered)
    if pa.types.is_string_view(arrow_type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(arrow_type) else arrow_type
