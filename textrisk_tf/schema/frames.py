"""Conversion of the supported table types to pandas, and lookup of columns by name."""

import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any

import narwhals
import numpy as np
import pandas as pd
from scipy import sparse

from textrisk_tf.errors import InputError, format_suggestion
from textrisk_tf.schema.arrow_views import cast_view_columns


def has_column_names(table: Any) -> bool:
    """Return whether `table` has named columns, unlike a matrix or a list of texts."""
    return isinstance(table, pd.DataFrame | Mapping) or _is_row(table) or _to_narwhals(table) is not None


def as_frame(table: Any, text: str | None = None) -> pd.DataFrame:
    """Convert a pandas, Polars or Arrow table, a dict, one row, a sequence of texts or a matrix to a frame.

    A sequence of texts becomes the column `text`, and the columns of a matrix are named x0, x1 and so on.
    """
    return cast_view_columns(_convert_to_frame(table, text))


def _convert_to_frame(table: Any, text: str | None) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if sparse.issparse(table):
        raise InputError("A sparse matrix is not supported. Pass the texts themselves, or a dense table.")
    if isinstance(table, Mapping) and any(map(pd.api.types.is_list_like, table.values())):
        try:
            return pd.DataFrame(table)
        except ValueError as error:
            raise InputError("The columns of a dict must be flat and of one length.") from error
    if isinstance(table, Mapping) or _is_row(table, text):
        row = pd.DataFrame([dict(table)])
        row.attrs = getattr(table, "attrs", {})
        return row
    narwhals_frame = _to_narwhals(table)
    if narwhals_frame is not None:
        return narwhals_frame.lazy().collect().to_arrow().to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    if isinstance(table, str) or not (hasattr(table, "__len__") or hasattr(table, "__array__")):
        raise InputError("Pass a data frame, a dict of columns or a list of texts. To read a file, use read_table.")
    if isinstance(table, list | tuple) and table and isinstance(table[0], Mapping):
        return pd.DataFrame(table)
    array = np.asarray(table, object if isinstance(table, list | tuple) else None)
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported. Pass real numbers.")
    if array.ndim == 2:
        return pd.DataFrame(array).infer_objects().add_prefix("x")
    if array.ndim != 1 or array.dtype.kind in "fiub":
        raise InputError("Reshape your data: an array of numbers must be a matrix with a column for each covariate.")
    return pd.DataFrame({text or "text": array})


def _to_narwhals(table: Any) -> Any:
    frame = narwhals.from_native(table, pass_through=True)
    return frame if isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame) else None


def _is_row(table: Any, text: str | None = None) -> bool:
    """Return whether a Series is one row, indexed by column names, and not a column of texts."""
    if not isinstance(table, pd.Series) or table.index.inferred_type != "string":
        return False
    return text is None or normalize_header(text) in map(normalize_header, table.index)


def require_text_sequence(texts: Any) -> None:
    """Raise `InputError` if iterating over `texts` would give one text's characters or a table's columns."""
    if isinstance(texts, str | bytes):
        raise InputError(f"texts must be a sequence of texts, not one {type(texts).__name__}. Pass [text].")
    if isinstance(texts, pd.DataFrame | Mapping) or _to_narwhals(texts) is not None:
        raise InputError("texts must be a sequence of texts, not a table. Pass its text column.")


def as_names(names: Any) -> list[str]:
    """Convert None, one name or several to a list. Integers become strings, which `find_header` matches to them."""
    if names is None:
        return []
    if isinstance(names, str | Integral):
        names = [names]
    elif isinstance(names, set | frozenset):
        # A set's order varies from process to process.
        names = sorted(names, key=str)
    return [str(name) if isinstance(name, Integral) else name for name in names]


def normalize_header(name: Any) -> str:
    """Return a key for a column name that ignores letter case, spacing and Unicode compatibility forms."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def find_header(headers: Iterable[Hashable], name: str) -> Any:
    """Return the header that equals `name`, or else the one with the same normalized form, or else None."""
    headers = list(headers)
    matches: list[Hashable] = [header for header in headers if header == name]
    matches = matches or [header for header in headers if normalize_header(header) == normalize_header(name)]
    if len(matches) > 1:
        raise InputError(f"The table has {len(matches)} columns called '{name}'. Rename all but one.")
    return matches[0] if matches else None


def get_column(frame: pd.DataFrame, name: str, purpose: str = "") -> pd.Series:
    """Return the column that `find_header` matches to `name`. The error for a missing one appends `purpose` to it."""
    header = find_header(frame.columns, name)
    if header is None:
        hint = _format_missing_column_hint(name, [str(header) for header in frame.columns])
        raise InputError(f"There is no column '{name}'{purpose}.{hint}")
    return frame[header]


def _format_missing_column_hint(name: str, headers: list[str]) -> str:
    # In a file without a header row, the headers are data. Only identifiers are quoted, to keep claim text out.
    identifiers = [header for header in headers if len(header) <= 30 and header.isascii() and header.isidentifier()]
    if any(not header[:1].isalpha() for header in headers if header) and len(identifiers) <= len(headers) / 2:
        return " The table may lack a row of column names: add one."
    hint = format_suggestion(str(name), headers, cutoff=0.75)
    if len(identifiers) > 1:
        listed_headers = identifiers[:20]
        ellipsis = ", ..." if len(listed_headers) < len(headers) else ""
        hint += f" The table has: {', '.join(listed_headers)}{ellipsis}."
    return hint


def require_same_order(frame: pd.DataFrame, values: Any, name: str) -> None:
    """Raise if the index of the argument `name` is a permutation of `frame`'s, since rows are paired by position."""
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(frame.index):
        return
    if len(values) == len(frame) and values.index.isin(frame.index).all() and frame.index.isin(values.index).all():
        raise InputError(
            f"X and {name} have the same index in another order. Align them with {name}.loc[X.index], or pass "
            f"{name}.to_numpy() to pair them by position."
        )
