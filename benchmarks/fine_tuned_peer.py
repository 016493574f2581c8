"""Fine-tuning of all layers of MiniLM in PyTorch, on a GPU if there is one. This module does not import TensorFlow."""

import logging
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup

logger = logging.getLogger(__name__)

_DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_USE_BFLOAT16 = _DEVICE.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


@dataclass(frozen=True)
class FineTuningConfig:
    backbone: str
    learning_rates: tuple[float, ...] = (3e-5, 1e-4, 3e-4)
    head_learning_rate: float = 1e-3
    covariate_learning_rate: float = 3e-3
    epoch_count: int = 6
    validations_per_epoch: int = 4
    batch_size: int = 32
    prediction_batch_size: int = 128
    window_size: int = 512
    averaging_epochs: float = 0.5  # The time constant of the weights' exponential moving average.
    warmup_fraction: float = 0.1
    max_gradient_norm: float = 1.0
    seed: int = 0


class Inputs(NamedTuple):
    texts: list[str]
    covariates: np.ndarray  # [rows, columns]
    offsets: np.ndarray  # The null model's η, including the log exposure.


class _Batch(NamedTuple):
    token_ids: torch.Tensor  # [windows, tokens]
    mask: torch.Tensor  # [windows, tokens]
    membership: torch.Tensor  # [rows, windows]: 1 where the window is part of the row's text.
    covariates: torch.Tensor
    offsets: torch.Tensor


class _EncodedInputs:
    """Inputs that are tokenized once and kept on the device. A long text is split into windows, not truncated."""

    def __init__(self, inputs: Inputs, config: FineTuningConfig) -> None:
        tokens = AutoTokenizer.from_pretrained(config.backbone)(
            inputs.texts,
            padding=True,
            truncation=True,
            max_length=config.window_size,
            return_overflowing_tokens=True,
            return_tensors="pt",
        )
        self.window_row_indices = tokens["overflow_to_sample_mapping"]
        self.window_lengths = tokens["attention_mask"].sum(dim=1)
        self.text_lengths = self.window_row_indices.bincount(self.window_lengths)
        self.token_ids = tokens["input_ids"].to(_DEVICE)
        self.mask = tokens["attention_mask"].to(_DEVICE)
        self.covariates = _to_tensor(inputs.covariates)
        self.offsets = _to_tensor(inputs.offsets)

    def get_batch(self, row_indices: torch.Tensor) -> _Batch:
        window_indices = np.flatnonzero(np.isin(self.window_row_indices, row_indices))
        width = int(self.window_lengths[window_indices].max())
        membership = row_indices[:, None] == self.window_row_indices[window_indices]
        return _Batch(
            self.token_ids[window_indices, :width],
            self.mask[window_indices, :width],
            membership.to(_DEVICE, torch.float32),
            self.covariates[row_indices],
            self.offsets[row_indices],
        )


class _Network(nn.Module):
    """η is the offset plus a linear function of the mean token state and the covariates. It starts at the offset."""

    def __init__(self, backbone: str, covariate_count: int) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(backbone, dtype=torch.float32)
        self.text_weights = nn.Parameter(torch.zeros(self.encoder.config.hidden_size))
        self.covariate_weights = nn.Parameter(torch.zeros(covariate_count))
        self.intercept = nn.Parameter(torch.zeros(()))

    def forward(self, batch: _Batch) -> torch.Tensor:
        with torch.autocast(_DEVICE.type, torch.bfloat16, enabled=_USE_BFLOAT16):
            states = self.encoder(input_ids=batch.token_ids, attention_mask=batch.mask).last_hidden_state
        mask = batch.mask[..., None].float()
        embeddings = (batch.membership @ (states * mask).sum(dim=1)) / (batch.membership @ mask.sum(dim=1))
        text_effects = embeddings @ self.text_weights
        return batch.offsets + self.intercept + text_effects + batch.covariates @ self.covariate_weights


def _to_tensor(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device=_DEVICE)


def compute_loss(eta: torch.Tensor, y: torch.Tensor, power: float | None) -> torch.Tensor:
    """Return half the mean deviance, up to a term without `eta`. `power` is the Tweedie power, or None for binomial."""
    if power is None:
        return nn.functional.binary_cross_entropy_with_logits(eta, y)

    def integrate_exponential(rate: float) -> torch.Tensor:
        return eta if rate == 0 else torch.exp(rate * eta) / rate

    return (integrate_exponential(2 - power) - y * integrate_exponential(1 - power)).mean()


@torch.no_grad()
def _predict_eta(network: nn.Module, inputs: _EncodedInputs, batch_size: int) -> np.ndarray:
    network.eval()
    # Batches of similar lengths need little padding.
    order = inputs.text_lengths.argsort()
    eta = torch.cat([network(inputs.get_batch(row_indices)) for row_indices in order.split(batch_size)])
    return eta.cpu()[order.argsort()].double().numpy()


def _train_checkpoints(
    network: _Network,
    inputs: _EncodedInputs,
    y: torch.Tensor,
    power: float | None,
    learning_rate: float,
    config: FineTuningConfig,
) -> Iterator[tuple[float, nn.Module]]:
    """Train `network` in place. At each validation, yield the fractional epoch with it and with its moving average."""
    parameter_groups = [
        {"params": network.encoder.parameters(), "lr": learning_rate},
        {"params": [network.text_weights, network.intercept], "lr": config.head_learning_rate},
        {"params": [network.covariate_weights], "lr": config.covariate_learning_rate},
    ]
    optimizer = torch.optim.AdamW(parameter_groups, fused=True)
    batches = [batch for _ in range(config.epoch_count) for batch in torch.randperm(len(y)).split(config.batch_size)]
    scheduler = get_linear_schedule_with_warmup(optimizer, int(config.warmup_fraction * len(batches)), len(batches))
    decay = np.exp(-config.batch_size / (config.averaging_epochs * len(y)))
    averaged_network = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay))
    # This keeps `max_gradient_norm` independent of the target's unit.
    loss_scale = 1.0 if power is None else float(y.mean()) ** (power - 2)
    for step_indices in np.array_split(np.arange(len(batches)), config.epoch_count * config.validations_per_epoch):
        network.train()
        for step_index in step_indices:
            row_indices = batches[step_index]
            optimizer.zero_grad()
            (loss_scale * compute_loss(network(inputs.get_batch(row_indices)), y[row_indices], power)).backward()
            nn.utils.clip_grad_norm_(network.parameters(), config.max_gradient_norm)
            optimizer.step()
            scheduler.step()
            averaged_network.update_parameters(network)
        for checkpoint in (network, averaged_network):
            yield config.epoch_count * scheduler.last_epoch / len(batches), checkpoint


def fine_tune(
    train: Inputs,
    y: np.ndarray,
    power: float | None,
    valid: Inputs,
    compute_validation_deviance: Callable[[np.ndarray], float],
    config: FineTuningConfig,
) -> Callable[[Inputs], np.ndarray]:
    """Return a function from inputs to η, for the learning rate and checkpoint with the lowest validation deviance.

    Args:
        train: The training rows.
        y: Their outcomes.
        power: The Tweedie power, or None for a binomial target.
        valid: The validation rows.
        compute_validation_deviance: Maps the η of `valid` to its mean deviance.
        config: The backbone, the learning rates to try and the other hyperparameters.
    """
    train_inputs = _EncodedInputs(train, config)
    validation_inputs = _EncodedInputs(valid, config)
    null_network = _Network(config.backbone, train.covariates.shape[1]).to(_DEVICE)
    best_network = null_network
    best_deviance = compute_validation_deviance(valid.offsets)
    for learning_rate in config.learning_rates:
        torch.manual_seed(config.seed)
        network = deepcopy(null_network)
        for epoch, checkpoint in _train_checkpoints(network, train_inputs, _to_tensor(y), power, learning_rate, config):
            eta = _predict_eta(checkpoint, validation_inputs, config.prediction_batch_size)
            deviance = compute_validation_deviance(eta)
            logger.info("learning_rate=%g epoch=%.2f validation_deviance=%.5g", learning_rate, epoch, deviance)
            if deviance < best_deviance:
                best_deviance = deviance
                best_network = deepcopy(checkpoint)
    return lambda inputs: _predict_eta(best_network, _EncodedInputs(inputs, config), config.prediction_batch_size)
