import numpy as np
import pandas as pd
import pytest

from textrisk_tf.evaluation import actual_vs_expected
from textrisk_tf.schema.grouping import encode_groups

LABELS = np.array([f"P{index // 2}" for index in range(20)] + [""] * 180, object)


@pytest.mark.parametrize("groups", [LABELS, encode_groups(LABELS), np.where(LABELS == "", None, LABELS)])
def test_each_row_without_a_group_is_resampled_separately(groups):
    observed = np.random.default_rng(0).poisson(1, len(LABELS))
    predicted = np.ones(len(LABELS))
    unique_labels = [label or f"row {index}" for index, label in enumerate(LABELS)]
    pd.testing.assert_frame_equal(
        actual_vs_expected(observed, predicted, groups=groups),
        actual_vs_expected(observed, predicted, groups=unique_labels),
    )
