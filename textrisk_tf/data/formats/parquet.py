"""Reader and writer for Parquet. The reader also accepts a directory with Hive-style partitions."""

import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from textrisk_tf.data.chunk import TYPED_FORMAT_OPTIONS, Chunk
from textrisk_tf.data.formats.source import Source
from textrisk_tf.data.formats.values import format_value, require_unique_columns, to_python_values
from textrisk_tf.errors import InputError
from textrisk_tf.schema.arrow_views import get_offset_type

_BUFFER_BYTES = 2**20
_UNNAMED_INDEX = re.compile(r"__index_level_(\d+)__")
# These formats keep the files of deleted and replaced rows, and only their log records which files are current.
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def read_chunks(source: Source) -> Iterator[Chunk]:
    """Yield the chunks of a Parquet file or directory, with Arrow-backed columns."""
    if source.path.is_dir():
        _raise_for_transaction_log(source)
    try:
        files = pyarrow.dataset.dataset(source.path.absolute()).files
        partitions = [_parse_partition(Path(file).relative_to(source.path.absolute())) for file in files]
        schema = _merge_schemas(files, partitions, source)
        column_names = [_rename_index_column(name, schema) for name in schema.names]
        for file, partition in zip(files, partitions, strict=True):
            with pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False) as parquet_file:
                for batch in parquet_file.iter_batches(source.chunk_rows):
                    frame = _align_to_schema(batch, partition, schema, source).to_pandas(types_mapper=pd.ArrowDtype)
                    frame.columns = column_names
                    yield Chunk(frame, TYPED_FORMAT_OPTIONS)
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise source.make_corruption_error() from error


def _raise_for_transaction_log(source: Source) -> None:
    directory = source.path.resolve()
    for pattern, table_format in _TRANSACTION_LOGS.items():
        if any(directory.rglob(pattern)) or any(any(parent.glob(pattern)) for parent in directory.parents):
            raise InputError(
                f"'{source.name}' holds files of a table in {table_format} format, which may include deleted and "
                "replaced rows. Export the table's current version to plain Parquet, for example with Spark."
            )


def _rename_index_column(name: str, schema: pa.Schema) -> str:
    """Return "index" for an unnamed pandas index, or "index_1" for its second level, unless that name is taken."""
    match = _UNNAMED_INDEX.fullmatch(name)
    if not match:
        return name
    index_name = "index" if match[1] == "0" else f"index_{match[1]}"
    return name if index_name in schema.names else index_name


def _parse_partition(file: Path) -> dict[str, str | None]:
    """Return the values in directory names such as area=01 as strings, since Arrow would parse 01 as 1."""
    pairs = (directory.split("=", 1) for directory in file.parts[:-1] if "=" in directory)
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _merge_schemas(files: list[str], partitions: list[dict[str, str | None]], source: Source) -> pa.Schema:
    """Return the union of the files' columns, each with a type that can represent all of its values."""
    types: dict[str, list[pa.DataType]] = {}
    for file in files:
        schema = pyarrow.parquet.read_schema(file)
        if len(set(schema.names)) < len(schema):
            raise InputError(f"'{source.name}' has two columns with the same name. Rename one.")
        for field in schema:
            # An unnamed integer index holds the row numbers that a filter left, not identifiers.
            if not (_UNNAMED_INDEX.fullmatch(field.name) and pa.types.is_integer(field.type)):
                types.setdefault(field.name, []).append(get_offset_type(field.type))
    for name in (name for partition in partitions for name in partition):
        types.setdefault(name, [pa.string()])
    return pa.schema({name: _find_common_type(data_types) for name, data_types in types.items()})


def _align_to_schema(batch: pa.RecordBatch, partition: dict[str, Any], schema: pa.Schema, source: Source) -> pa.Table:
    columns = [
        batch[name] if name in batch.schema.names else pa.repeat(partition.get(name), len(batch))
        for name in schema.names
    ]
    return _cast_columns(columns, schema, source.name)


def write_chunks(first_chunk: Chunk, chunks: Iterable[Chunk], path: Path) -> None:
    """Write `chunks` as one Parquet file, with the column names of `first_chunk`."""
    require_unique_columns(first_chunk.frame, path)
    # A column's type depends on all chunks, so they are spooled to a temporary file first.
    with tempfile.TemporaryFile(dir=path.parent) as spool_file:
        types_by_chunk = []
        for chunk in chunks:
            arrays = [_to_arrow_array(column) for _, column in chunk.frame.items()]
            types_by_chunk.append([array.type for array in arrays])
            pickle.dump(arrays, spool_file)
        column_types = map(_find_common_type, zip(*types_by_chunk, strict=True))
        schema = pa.schema(zip(map(str, first_chunk.frame.columns), column_types, strict=True))
        spool_file.seek(0)
        try:
            with pyarrow.parquet.ParquetWriter(path, schema) as writer:
                for _ in types_by_chunk:
                    writer.write_table(_cast_columns(pickle.load(spool_file), schema, path.name))
        except pa.ArrowNotImplementedError as error:
            raise InputError(
                f"'{path.name}' cannot hold one of the columns, such as one of empty objects. Write a .jsonl file."
            ) from error


def _to_arrow_array(column: pd.Series) -> pa.Array:
    """Convert a column of mixed types to strings, since Arrow would cast True to 1.0 or drop a datetime's time."""
    is_typed = column.dtype != object
    values = column if is_typed else to_python_values(column)
    value_types = set() if is_typed else set(map(type, values)) - {type(None)}
    if len(value_types) <= 1 or value_types == {int, float}:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(values)
    return _to_string_array(to_python_values(column))


def _to_string_array(values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else format_value(value) for value in values], pa.string())


def _find_common_type(types: Iterable[pa.DataType]) -> pa.DataType:
    try:
        schemas = [pa.schema({"column": data_type}) for data_type in dict.fromkeys(types)]
        common_type = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
    return pa.string() if pa.types.is_null(common_type) else common_type


def _cast_columns(columns: list[pa.Array], schema: pa.Schema, file_name: str) -> pa.Table:
    arrays = []
    for column, field in zip(columns, schema, strict=True):
        becomes_text = field.type == pa.string() != column.type
        try:
            arrays.append(_to_string_array(column.to_pylist()) if becomes_text else column.cast(field.type))
        except pa.ArrowException as error:
            raise InputError(
                f"Column '{field.name}' of '{file_name}' has different types in different rows, and no Parquet type "
                "can represent all of its values. Use a .csv or .jsonl file instead."
            ) from error
    return pa.table(arrays, schema=schema)
