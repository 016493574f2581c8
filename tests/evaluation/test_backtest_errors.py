import numpy as np
import pandas as pd
import pytest

from textrisk_tf import GLMRegressor, InputError
from textrisk_tf.evaluation import backtest


@pytest.mark.parametrize("rows_before", [0, 1000])
def test_an_invalid_row_is_numbered_in_the_whole_table(rows_before):
    frame = pd.DataFrame({"year": [2020, 2021] * 30, "speed": np.arange(60.0), "claims": [0, 1, 2] * 20})
    frame.attrs["rows_before"] = rows_before
    frame.loc[40, "claims"] = -1
    with pytest.raises(InputError, match=r"before the period 2021: .* first data row 41\."):
        backtest(GLMRegressor(covariates=["speed"], verbose=False), frame, "claims", time="year", n_splits=1)
