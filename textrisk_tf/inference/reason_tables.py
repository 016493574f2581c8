"""Conversion of the model's reason outputs to tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

MAX_REASONS = 1_000


@dataclass(frozen=True)
class ReasonArrays:
    """The factors of each prediction, as arrays `[rows, targets, slots]`.

    The slots are the base, `reason_count` covariates and terms, the combined remainder, and the scale factors: any
    large-loss load, offset and exposure. An unused slot has the kind "".
    """

    kinds: np.ndarray
    names: np.ndarray
    factors: np.ndarray
    reason_count: int

    @classmethod
    def from_outputs(
        cls, outputs: dict[str, np.ndarray], reason_count: int, scale_slot_count: int, is_additive: np.ndarray
    ) -> "ReasonArrays":
        """Keep the first `reason_count` reasons of `outputs`, and merge the others into the remainder.

        Args:
            outputs: The model's outputs, with at least `reason_count` reasons.
            reason_count: The number of covariates and terms to keep.
            scale_slot_count: The number of slots after the remainder.
            is_additive: For each target, whether its factors add instead of multiplying.
        """
        factors = outputs["reason_factor"].astype("float64")
        slot_count = factors.shape[2]
        remainder_index = slot_count - scale_slot_count - 1
        merged_factors = factors[:, :, reason_count + 1 : remainder_index + 1]
        products = np.where(is_additive[:, None], 1.0, merged_factors).prod(axis=2)
        factors[:, :, remainder_index] = np.where(is_additive, merged_factors.sum(axis=2), products)
        slot_indices = np.r_[: reason_count + 1, remainder_index:slot_count]
        kinds = _decode_strings(outputs["reason_kind"][:, :, slot_indices])
        names = _decode_strings(outputs["reason_name"][:, :, slot_indices])
        return cls(kinds, names, factors[:, :, slot_indices], reason_count)

    def to_long_frame(self, targets: Sequence[str], has_classes: bool = False) -> pd.DataFrame:
        """Return a frame with one row for each reason. An invalid input row has only a base, whose factor is NaN."""
        is_used = (self.kinds != "") & ~np.isnan(self.factors)
        is_used[:, :, 0] = True
        row_indices, target_indices, _ = np.nonzero(is_used)
        columns = {"kind": self.kinds, "name": self.names, "factor": self.factors}
        if has_classes:
            columns["class"] = np.broadcast_to(self.names[:, :, :1], self.names.shape)
        return pd.DataFrame(
            {"row": row_indices, "target": np.array(targets, object)[target_indices]}
            | {name: values[is_used] for name, values in columns.items()}
        )

    def to_wide_columns(self, target_index: int, target: str) -> dict[str, np.ndarray]:
        """Return a name column and a factor column for each reason of one target, empty where a row has fewer."""
        columns = {}
        for slot in range(1, self.reason_count + 1):
            names = self.names[:, target_index, slot]
            factors = self.factors[:, target_index, slot]
            is_used = (self.kinds[:, target_index, slot] != "") & ~np.isnan(factors)
            columns[f"{target}_reason{slot}"] = np.where(is_used, names, None)  # type: ignore[call-overload]
            columns[f"{target}_factor{slot}"] = np.where(is_used, factors, np.nan)
        return columns


def _decode_strings(values: np.ndarray) -> np.ndarray:
    inverse_indices, unique_values = pd.factorize(values.astype(object).ravel())
    strings = np.array([value.decode() if isinstance(value, bytes) else value for value in unique_values], object)
    return strings[inverse_indices].reshape(values.shape)
