"""The columns that a model reads and predicts."""

import keyword
import re
import unicodedata
from dataclasses import asdict, dataclass, field
from typing import Any

from textrisk_tf.schema.column_types import QUANTITY_TYPES, Categorical, Date, Numeric

MAX_TEXT_BYTES = 1_000_000
MAX_LEVELS = 2_000


@dataclass(frozen=True)
class Schema:
    """Column names by role.

    Args:
        text: The column of descriptions, or several.
        numeric, categorical: The covariates.
        exposure, offset: Their columns, if any.
        targets, families: What is predicted, and each target's family.
        segmented: Whether texts arrive already split by spaCy.
        spellings: By column, the decimal mark or the order of day and month that it had in training.
        label: For a classifier, the column of labels. Its targets are then the classes.
        loads: Each target's large-loss load, if there is one. λ includes it.
    """

    text: str | tuple[str, ...] | None = None
    numeric: tuple[Numeric, ...] = ()
    categorical: tuple[Categorical, ...] = ()
    exposure: str | None = None
    offset: str | None = None
    targets: tuple[str, ...] = ("y",)
    families: tuple[str, ...] = ("poisson",)
    segmented: bool = False
    spellings: dict[str, str] = field(default_factory=dict, hash=False)
    label: str | None = None
    loads: tuple[float, ...] = ()

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The columns of a table that hold what is predicted."""
        return (self.label,) if self.label else self.targets

    def split_by_outcome(self, matrix: Any) -> list[Any]:
        """Split `[rows, targets]` into a column for each target. A classifier's single outcome gets all columns."""
        return [matrix] if self.label else [matrix[:, index] for index in range(len(self.targets))]

    @property
    def texts(self) -> tuple[str, ...]:
        """The names of the text columns."""
        return (self.text,) if isinstance(self.text, str) else tuple(self.text or ())

    @property
    def first_text(self) -> str | None:
        """The column name for an input that is only a list of texts."""
        return next(iter(self.texts), None)

    @property
    def text_keys(self) -> dict[str, str]:
        """Each text's input key."""
        return {text: f"segmented_{text}" if self.segmented else text for text in self.texts}

    @property
    def covariates(self) -> list[str]:
        """The names of the numeric covariates, followed by the categorical ones."""
        return [column.name for column in self.numeric] + [column.name for column in self.categorical]

    @property
    def quantities(self) -> dict[str, Numeric]:
        """The numeric covariates, the exposure and the offset."""
        covariates = {column.name: column for column in self.numeric}
        return covariates | {name: covariates.get(name, Numeric(name)) for name in (self.exposure, self.offset) if name}

    @property
    def date_columns(self) -> list[str]:
        """The names of the date covariates."""
        return [column.name for column in self.numeric if isinstance(column, Date)]

    @property
    def columns(self) -> list[str]:
        """The columns of a table that scoring needs."""
        return list(dict.fromkeys([*self.texts, *self.covariates, *self.quantities]))

    @property
    def input_dtypes(self) -> dict[str, str]:
        """The Keras model's input keys and their types."""
        string_keys = [*self.text_keys.values(), *(column.name for column in self.categorical)]
        return dict.fromkeys(string_keys, "string") | {name: column.dtype for name, column in self.quantities.items()}

    @property
    def parsed_dtypes(self) -> dict[str, str]:
        """The input types of `RiskModel.compute_outputs`, which takes dates as days since 1970."""
        return self.input_dtypes | dict.fromkeys(self.date_columns, "float64")

    @property
    def signature_names(self) -> dict[str, str]:
        """A unique lower-case ASCII name for each input key, since SavedModel signatures take nothing else."""
        names: dict[str, str] = {}
        for key in self.input_dtypes:
            stem = _to_identifier(key)
            name = stem
            suffix = 1
            while name in names.values():
                suffix += 1
                name = f"{stem}_{suffix}"
            names[key] = name
        return names

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as a JSON-serializable dict."""
        return asdict(self) | {"numeric": [asdict(column) | {"kind": column.kind} for column in self.numeric]}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Schema":
        """Rebuild a schema from the result of `to_dict`, in which JSON may have replaced tuples with lists."""
        numeric = []
        for column_fields in map(_convert_lists_to_tuples, fields["numeric"]):
            quantity_type = QUANTITY_TYPES[column_fields.pop("kind", "numeric")]
            numeric.append(quantity_type(**column_fields))
        categorical = [Categorical(**_convert_lists_to_tuples(column)) for column in fields["categorical"]]
        return cls(**_convert_lists_to_tuples(fields | {"numeric": numeric, "categorical": categorical}))


def _to_identifier(key: str) -> str:
    """Return `key` as a lowercase ASCII name that is valid as a Python parameter."""
    ascii_key = unicodedata.normalize("NFKD", key.casefold()).encode("ascii", "ignore").decode()
    identifier = re.sub("[^a-z0-9]+", "_", ascii_key).strip("_")
    if identifier[:1].isalpha() and not keyword.iskeyword(identifier) and identifier != "self":
        return identifier
    return f"column_{identifier}".rstrip("_")


def _convert_lists_to_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
