"""The unit that format readers yield and format writers consume, and its conversion to and from a public frame."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from textrisk_tf.schema.parse_options import DEFAULT_OPTIONS, ParseOptions

# For formats with typed numbers: they imply no decimal mark for a string such as "1.200".
TYPED_FORMAT_OPTIONS = DEFAULT_OPTIONS.with_usual_decimal(None)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive rows of a table, with the information needed to parse them and to write them back.

    Args:
        frame: The rows.
        options: The options for parsing the frame's strings.
        encoding: The encoding of the source, if it is a delimited file.
        separator: The separator of the source, if it is a delimited file with several columns.
        caller_attrs: The `attrs` of the caller's frame, which `to_frame` passes through.
    """

    frame: pd.DataFrame
    options: ParseOptions = DEFAULT_OPTIONS
    encoding: str | None = None
    separator: str | None = None
    caller_attrs: Mapping[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "Chunk":
        """Return a chunk with the options in `frame.attrs`."""
        attrs = frame.attrs
        return cls(frame, ParseOptions.from_frame(frame), attrs.get("encoding"), attrs.get("separator"), attrs)

    def to_frame(self) -> pd.DataFrame:
        """Return the rows as a frame with the options in its `attrs`."""
        frame = self.frame.copy(deep=False)
        file_attrs = {"encoding": self.encoding, "separator": self.separator}
        frame.attrs = {**self.caller_attrs, **{key: value for key, value in file_attrs.items() if value}}
        self.options.attach_to(frame)
        return frame
