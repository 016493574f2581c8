"""TensorFlow reads its log level once, so this runs in a separate process."""

import os

from tests.support import run_python

UNALIGNED_SIZES_SCRIPT = """
import numpy as np
from textrisk_tf.layers import BiLSTM
for width, units in ((4, 2), (5, 2), (4, 3), (13, 3)):
    print(BiLSTM(units)(np.ones((1, 3, width), "float32")).shape[2])
"""


def test_the_lstm_logs_no_warning_for_any_input_width_or_unit_count():
    result = run_python("-c", UNALIGNED_SIZES_SCRIPT, env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"})
    assert result.stdout.split() == ["4", "4", "6", "6"]
    assert "BlockLSTM" not in result.stderr
