"""Decompression of .gz and .zip files, with a limit on the expansion ratio."""

import errno
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from textrisk_tf.errors import InputError

MAX_EXPANSION_RATIO = 200
MAX_UNCHECKED_BYTES = 100_000_000
_BLOCK_BYTES = 2**20
# zipfile raises RuntimeError for a password or an unknown method.
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeError)


def check_expansion_ratio(name: str, compressed_bytes: int, decompressed_bytes: int) -> None:
    """Raise `InputError` if the file `name` exceeds both `MAX_UNCHECKED_BYTES` and `MAX_EXPANSION_RATIO`."""
    if decompressed_bytes > max(MAX_UNCHECKED_BYTES, MAX_EXPANSION_RATIO * compressed_bytes):
        raise InputError(
            f"'{name}' decompresses to more than {MAX_UNCHECKED_BYTES // 10**6} MB and more than {MAX_EXPANSION_RATIO} "
            "times its size, which is the limit. If you trust it, save its table as an uncompressed .csv file."
        )


@contextmanager
def decompress_table(path: Path, table_suffixes: Collection[str]) -> Iterator[Path]:
    """Yield a temporary decompressed copy of the table in `path`, or `path` itself if it is not compressed."""
    if path.is_dir() or path.suffix.lower() not in (".gz", ".zip"):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="textrisk-") as directory:
        try:
            with path.open("rb") as compressed_file:
                member_name, member_file = _open_table(path, compressed_file, table_suffixes)
                output_path = Path(directory, "table" + PurePosixPath(member_name).suffix)
                start_offset = compressed_file.tell()
                with member_file, output_path.open("wb") as output_file:
                    while block := member_file.read(_BLOCK_BYTES):
                        output_file.write(block)
                        check_expansion_ratio(str(path), compressed_file.tell() - start_offset, output_file.tell())
        except (*_ARCHIVE_ERRORS, OSError) as error:
            # A corrupt offset makes seek fail with EINVAL. Other codes, such as ENOSPC, are unrelated to the archive.
            if getattr(error, "errno", None) not in (None, errno.EINVAL):
                raise
            raise InputError(
                f"Failed to decompress '{path}': it is damaged, has a password, or has the wrong extension."
            ) from error
        yield output_path


def _open_table(
    path: Path, compressed_file: IO[bytes], table_suffixes: Collection[str]
) -> tuple[str, IO[bytes] | gzip.GzipFile]:
    if path.suffix.lower() == ".gz":
        return path.stem, gzip.GzipFile(fileobj=compressed_file)
    archive = zipfile.ZipFile(compressed_file)
    # macOS adds a hidden metadata file for each member.
    file_names = [
        name for name in archive.namelist() if not (name.endswith("/") or PurePosixPath(name).name[:1] == ".")
    ]
    table_names = [name for name in file_names if PurePosixPath(name).suffix.lower() in table_suffixes] or file_names
    if len(table_names) != 1:
        raise InputError(
            f"'{path}' contains {len(table_names)} files that could be the table. Extract it and pass one."
        )
    return table_names[0], archive.open(table_names[0])
