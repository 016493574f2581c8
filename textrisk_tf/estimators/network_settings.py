"""The arguments of the estimators that train a network."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from textrisk_tf.inference.fitted_model import FittedModel


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkSettings(FittedModel):
    """Training settings. Those left as None suit the size of the data, or follow the preset.

    Args:
        epochs: The maximum number of epochs; training stops earlier when the held-out deviance stops falling.
        batch_size: The number of rows in a training step.
        learning_rate: The network's initial learning rate.
        patience: The number of epochs without improvement after which training stops.
        checkpoint: A directory where the training state is saved after each epoch. Fitting again resumes from it.
    """

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int | None = None
    checkpoint: str | Path | None = None

    @property
    def history_(self) -> pd.DataFrame:
        """A row for each epoch, from the untrained epoch 0: training loss, rate and each target's held-out deviance.

        `component` names the network. In mixed precision, `overflowed_steps` counts the steps that had to be
        computed again in float32.
        """
        return pd.DataFrame(self.card_.get("history", []))
