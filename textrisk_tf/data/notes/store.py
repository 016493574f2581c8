"""Matching of notes to claims and sorting by time in DuckDB, which spills to disk above its memory limit.

The texts are stored in a separate file, so DuckDB's memory use does not depend on their length.
"""

import errno
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from textrisk_tf.errors import TextRiskError
from textrisk_tf.schema.string_conversion import compute_level_keys

_KEY_FIELDS = {"position": pa.int64(), "raw_key": pa.string()}
_CLAIMS_SCHEMA = pa.schema(_KEY_FIELDS | {"min_day": pa.float64(), "day": pa.float64()})
_NOTES_SCHEMA = pa.schema(
    _KEY_FIELDS
    | {"day": pa.float64(), "instant": pa.float64(), "has_zone": pa.bool_()}
    | {"text_offset": pa.int64(), "text_size": pa.int64()}
)
_KEYS_SCHEMA = pa.schema({"raw_key": pa.string(), "key": pa.string()})
_DUCKDB_CONFIG: dict[str, Any] = {"memory_limit": "500MB", "threads": 2, "autoinstall_known_extensions": False}
_BATCH_ROWS = 5_000


class Note(NamedTuple):
    """A dated note. `day` is the local day. `instant` is in microseconds, and in UTC if the note has a time zone."""

    day: float
    instant: float
    has_zone: bool
    text: str


class NoteStore:
    """The claims and notes of one join. Queries contain no user input, because the tables have fixed columns.

    `raw_key` is a key without surrounding white space, which identifies a claim. `key` is its normalized form.
    `position` is the row's index in its table.
    """

    def __init__(self, connection: duckdb.DuckDBPyConnection, directory: Path, text_file: BinaryIO) -> None:
        self._connection = connection
        self._directory = directory
        self._text_file = text_file

    def add_claims(self, chunks: Iterable[list[np.ndarray]]) -> None:
        """Store the claims. A chunk has the raw keys, the earliest valid note days and the last cut-off days."""
        self._add_table("claims", _CLAIMS_SCHEMA, chunks)

    def add_notes(self, chunks: Iterable[list[np.ndarray]]) -> None:
        """Store the notes, after `add_claims`. A chunk has the raw keys, followed by the fields of `Note`."""
        self._add_table("notes", _NOTES_SCHEMA, ([*columns, *self._write_texts(texts)] for *columns, texts in chunks))
        self._text_file.flush()
        # A normalized key matches only if it has one raw key in the notes, and no two claims share a normalized key.
        self._connection.execute("""
            CREATE TABLE key_matches AS
            SELECT raw_key AS note_raw_key, raw_key AS claim_raw_key
            FROM keys_of_notes SEMI JOIN keys_of_claims USING (raw_key)
            UNION ALL
            SELECT unique_keys.raw_key, keys_of_claims.raw_key
            FROM (SELECT key, min(raw_key) AS raw_key FROM keys_of_notes GROUP BY key HAVING count(*) = 1) unique_keys
            JOIN keys_of_claims USING (key)
            WHERE unique_keys.raw_key <> keys_of_claims.raw_key
            AND (SELECT count(*) = count(DISTINCT key) FROM keys_of_claims);

            CREATE VIEW unmatched AS FROM notes ANTI JOIN key_matches ON raw_key = note_raw_key;

            CREATE VIEW matched AS
            SELECT notes.*, claims.position AS claim_position, claims.min_day, claims.day AS last_day
            FROM raw_notes notes
            JOIN key_matches ON notes.raw_key = note_raw_key
            JOIN raw_claims claims ON claims.raw_key = claim_raw_key
        """)

    def _write_texts(self, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Append the texts to the text file, and return their offsets and sizes in bytes."""
        start = self._text_file.tell()
        sizes = np.array([self._text_file.write(text.strip().encode()) for text in texts], "int64")
        return start + sizes.cumsum() - sizes, sizes

    def _add_table(self, name: str, schema: pa.Schema, chunks: Iterable[list[np.ndarray]]) -> None:
        """Create the views `raw_<name>` of the chunks, `keys_of_<name>` of their keys, and `<name>` of both."""

        def add_positions() -> Iterator[pa.Table]:
            row_offset = 0
            for columns in chunks:
                row_count = len(columns[0])
                yield pa.table([np.arange(row_offset, row_offset + row_count), *columns], schema=schema)
                row_offset += row_count

        def normalize_keys() -> Iterator[pa.Table]:
            # Normalization is slow, so it runs once per distinct key.
            for batch in self._fetch_batches(f"SELECT DISTINCT raw_key FROM raw_{name}"):
                raw_keys = [raw_key for (raw_key,) in batch]
                yield pa.table([raw_keys, compute_level_keys(raw_keys)], schema=_KEYS_SCHEMA)

        self._create_parquet_view(f"raw_{name}", schema, add_positions())
        self._create_parquet_view(f"keys_of_{name}", _KEYS_SCHEMA, normalize_keys())
        self._connection.execute(f"CREATE VIEW {name} AS FROM raw_{name} JOIN keys_of_{name} USING (raw_key)")

    def _create_parquet_view(self, name: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        path = self._directory / f"{name}.parquet"
        with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for table in tables:
                writer.write_table(table, _BATCH_ROWS)
        self._connection.read_parquet(str(path), hive_partitioning=False).create_view(name)

    def _fetch_batches(self, query: str) -> Iterator[list[Any]]:
        result = self._connection.execute(query)
        while batch := result.fetchmany(_BATCH_ROWS):
            yield batch

    def _fetch_positions(self, query: str) -> np.ndarray:
        return np.asarray(self._connection.sql(query).fetchnumpy()["position"], "int64")

    def find_claims_without_key(self) -> np.ndarray:
        """Return the positions of the claims whose key is empty."""
        return self._fetch_positions("SELECT position FROM claims WHERE key = ''")

    def find_duplicate_claims(self, by_day: bool) -> np.ndarray:
        """Return the positions of the claims that repeat a key, or with `by_day` a key and cut-off."""
        partition_columns = "raw_key, day" if by_day else "raw_key"
        return self._fetch_positions(
            "SELECT position FROM claims "
            f"QUALIFY row_number() OVER (PARTITION BY {partition_columns} ORDER BY position) > 1"
        )

    def count_rows_per_key(self) -> np.ndarray:
        """Return, for each row of the claims, the number of rows with the same key."""
        query = "SELECT count(*) OVER (PARTITION BY raw_key) AS row_count FROM claims ORDER BY position"
        return np.asarray(self._connection.sql(query).fetchnumpy()["row_count"])

    def find_ambiguous_keys(self, table: str) -> np.ndarray:
        """Return the positions in `table`, "claims" or "notes", that match several raw keys of the other table."""
        other_table = "notes" if table == "claims" else "claims"
        return self._fetch_positions(
            f"SELECT position FROM {table} WHERE key <> '' "
            f"AND key IN (SELECT key FROM keys_of_{other_table} GROUP BY key HAVING count(*) > 1)"
        )

    def find_unmatched_notes(self) -> np.ndarray:
        """Return the positions of the notes that have no claim."""
        return self._fetch_positions("SELECT position FROM unmatched")

    def count_ambiguous_matches(self) -> int:
        """Count the notes that have no claim, although a claim has the same normalized key."""
        return len(self._fetch_positions("SELECT position FROM unmatched SEMI JOIN claims USING (key)"))

    def count_matches_without_zeros(self) -> int:
        """Count the notes that have no claim, but would have one if leading zeros were ignored."""
        query = """
            SELECT count(*) FROM (FROM notes ANTI JOIN claims USING (key)) AS unmatched
            SEMI JOIN claims ON ltrim(unmatched.key, '0') = ltrim(claims.key, '0') WHERE unmatched.key <> ''
        """
        return int(self._connection.sql(query).fetchall()[0][0])

    def find_notes_before_start(self) -> np.ndarray:
        """Return the positions of the notes that are dated before their claim's earliest valid day."""
        return self._fetch_positions("SELECT DISTINCT position FROM matched WHERE day < min_day")

    def find_notes_on_days(self, days: np.ndarray) -> np.ndarray:
        """Return the positions of the notes that are dated on one of `days`."""
        result = self._connection.execute("SELECT position FROM raw_notes WHERE day IN ?", [days.tolist()])
        return np.asarray(result.fetchnumpy()["position"], "int64")

    def iter_notes_by_claim(self) -> Iterator[tuple[int, list[Note]]]:
        """Yield the position of each claim that has notes, in ascending order, with the notes up to its last cut-off.

        The notes are sorted by time, then by position.
        """
        # Two time zones can be two calendar days apart.
        query = """
            SELECT claim_position, day, instant, has_zone, text_offset, text_size FROM matched
            WHERE day BETWEEN min_day AND last_day + 2 ORDER BY claim_position, instant, position
        """
        # Unbuffered, because the reads are in random order.
        with Path(self._text_file.name).open("rb", buffering=0) as text_file:
            for position, records in groupby(chain.from_iterable(self._fetch_batches(query)), itemgetter(0)):
                notes = []
                for _, day, instant, has_zone, text_offset, text_size in records:
                    text_file.seek(text_offset)
                    notes.append(Note(day, instant, has_zone, text_file.read(text_size).decode()))
                yield position, notes


@contextmanager
def open_temporary_store() -> Iterator[NoteStore]:
    """Yield a store in a temporary directory that only the current user can read, since it contains claim text."""
    with tempfile.TemporaryDirectory(prefix="textrisk-notes-") as directory:
        try:
            with (
                duckdb.connect(config=_DUCKDB_CONFIG | {"temp_directory": str(Path(directory, "spill"))}) as connection,
                Path(directory, "texts").open("wb") as text_file,
            ):
                connection.execute("SET enable_progress_bar = false")
                yield NoteStore(connection, Path(directory), text_file)
        except duckdb.OutOfMemoryException as error:
            raise TextRiskError(
                f"DuckDB ran out of memory while matching the notes ({str(error).splitlines()[0]}). Split both tables "
                "by key, and join each pair separately."
            ) from error
        except (duckdb.IOException, OSError) as error:
            if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise TextRiskError(
                f"Failed to write the notes to the temporary directory '{Path(directory).parent}' "
                f"({str(error).splitlines()[0]}). Set TMPDIR to a directory with free space of twice their size."
            ) from error
        except RuntimeError as error:
            # DuckDB wraps KeyboardInterrupt in a RuntimeError.
            if isinstance(error.__cause__, KeyboardInterrupt):
                raise error.__cause__ from None
            raise
