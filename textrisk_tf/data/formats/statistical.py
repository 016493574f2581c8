"""Reader for SAS, SPSS and Stata data files, based on ReadStat."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
import pyreadstat

from textrisk_tf.data.chunk import TYPED_FORMAT_OPTIONS, Chunk
from textrisk_tf.data.formats.source import Source
from textrisk_tf.data.formats.values import convert_whole_float, to_python_values
from textrisk_tf.errors import InputError

READERS: dict[str, Callable[..., Any]] = {
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".dta": pyreadstat.read_dta,
}
# pyreadstat converts only the commonest display formats, and returns other dates as offsets from an epoch.
_DATE_FORMAT = re.compile(
    r"%-?t?d.*|(MONYY|YYMON|(YYMM|MMYY|YYQ)[CDNPS]?|WORDDAT[EX]|JULIAN|NLDATE|EURDFD[DE]|MOYR|QYR)"
)
_DATETIME_FORMAT = re.compile(r"%-?t[cC].*(YY|DD|dd).*|DTDATE|NLDATM|EURDFDT")


def read_chunks(source: Source) -> Iterator[Chunk]:
    """Load the whole file and yield its chunks, with codes replaced by their value labels."""
    table, value_labels = _read_file(source)
    for start in range(0, len(table), source.chunk_rows):
        columns = {
            name: _decode_values(values, value_labels.get(name, {}))
            for name, values in table.iloc[start : start + source.chunk_rows].items()
        }
        yield Chunk(pd.DataFrame(columns, dtype=object), TYPED_FORMAT_OPTIONS)


def _decode_values(values: pd.Series, labels: dict[Any, str]) -> list[Any]:
    return [labels.get(value) or convert_whole_float(value) for value in to_python_values(values)]


def _read_file(source: Source) -> tuple[pd.DataFrame, dict[Any, dict[Any, str]]]:
    """Return the table, and the value labels of each column."""
    read_file = READERS[source.path.suffix.lower()]
    try:
        _, metadata = read_file(source.path, metadataonly=True, encoding=source.options.encoding)
        display_formats = {
            name if name.startswith("%") else name.rstrip("0123456789.")
            for name in metadata.original_variable_types.values()
            if name
        }
        table, metadata = read_file(
            source.path,
            encoding=source.options.encoding,
            extra_date_formats=list(filter(_DATE_FORMAT.fullmatch, display_formats)),
            extra_datetime_formats=list(filter(_DATETIME_FORMAT.fullmatch, display_formats)),
        )
    except OverflowError as error:
        raise InputError(f"'{source.name}' has a date outside the years 1 to 9999. Correct or empty it.") from error
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
            raise InputError(
                f"Failed to decode the text in '{source.name}'. Set --encoding to its encoding, such as windows-1252."
            ) from error
        raise source.make_corruption_error() from error
    # pyreadstat widens Stata's default type to float64, which turns 5.1 into 5.099999904632568.
    for name, storage_type in metadata.readstat_variable_types.items():
        if storage_type == "float" and table[name].dtype.kind == "f":
            table[name] = table[name].astype("float32")
    return table, metadata.variable_value_labels
