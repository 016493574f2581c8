"""The messages that `fit` logs before and after training."""

import logging
from collections.abc import Iterator

from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.errors import format_count
from textrisk_tf.metrics.dislocation import LARGE_CHANGE
from textrisk_tf.models.metadata import Card
from textrisk_tf.serialization.remarks import format_remarks

logger = logging.getLogger(__name__)


def log_dataset(dataset: Dataset) -> None:
    """Log how each column was parsed and how the rows were split."""
    logger.info("Columns:\n%s", _format_column_table(dataset.column_descriptions))
    logger.info("Split: %s", str(dataset.splits))
    if dataset.schema.texts and dataset.min_sources == 1:
        logger.info("This model keeps every term, names and rare details included.")


def log_results(card: Card) -> None:
    """Log each outcome's component weights, remarks and holdout metrics."""
    for outcome in dict.fromkeys(record["target"] for record in card["components"]):
        records = [record for record in card["components"] if record["target"] == outcome]
        if len(records) > 1:
            weights = ", ".join(f"{record['component']} {record['weight']:.2f}" for record in records)
            logger.info("%s: component weights %s", outcome, weights)
        lines = _format_classifier_results(card) if "classes" in card else _format_target_results(card, outcome)
        for line in lines:
            logger.info("%s: %s", outcome, line)
        if refit := card.get("refit"):
            dislocation = refit["dislocation"][outcome]
            logger.info(
                "%s: dislocation from init_model, with %s: the total changes by %s, and apart from that %s of the "
                "fitted rows move by over %s",
                outcome,
                format_count(refit["new_rows"], "new row"),
                f"{dislocation['level_change']:+z.1%}",
                f"{dislocation['large_change_share']:.1%}",
                f"{LARGE_CHANGE:.0%}",
            )


def _format_column_table(descriptions: dict[str, str]) -> str:
    name_width = max(map(len, descriptions))
    return "\n".join(f"  {name:<{name_width}}  {description}" for name, description in descriptions.items())


def _format_target_results(card: Card, target: str) -> Iterator[str]:
    yield from format_remarks(card, target)
    shift = card["targets"][target]["balance_shift"]
    metrics = card["targets"][target].get("held_out")
    shift_text = "left as fitted, no balance shift" if shift is None else f"balance shift {shift:+z.4f}"
    if metrics is None:
        yield f"{shift_text}; too few rows to hold any out"
    else:
        yield (
            f"{shift_text}; held-out deviance {metrics['deviance']:.4g} (null {metrics['null_deviance']:.4g}), actual "
            f"{metrics['actual']:,.1f} against expected {metrics['expected']:,.1f} "
            f"({metrics['actual_over_expected']:.3f})"
        )


def _format_classifier_results(card: Card) -> Iterator[str]:
    yield from format_remarks(card, next(iter(card["targets"])))
    if metrics := card["classes"]["held_out"]:
        yield (
            f"held-out log loss {metrics['log_loss']:.4g} (null {metrics['null_log_loss']:.4g}), accuracy "
            f"{metrics['accuracy']:.1%}"
        )
