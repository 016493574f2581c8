"""Sentences for users about a fit, which `fit` logs and the report shows."""

from textrisk_tf.errors import format_count
from textrisk_tf.families import Family, get_family
from textrisk_tf.models.metadata import Card

WEIGHTS_CHANGED_REMARK = (
    "The weights were changed after the fit, so its held-out results, predictive distribution and standard errors were "
    "dropped. Drift and leakage are still measured against the rows and predictions of that fit."
)


def format_remarks(card: Card, target: str) -> list[str]:
    """Return sentences on the trends, level, large losses and bounds of `target`, and on any unused text."""
    target_metadata = card["targets"][target]
    family = get_family(target_metadata["family"])
    remarks = []
    if not family.has_classes:
        remarks += [_format_trend(card, family, column, target) for column in card.get("trends", {})]
    if round(optimism_load := target_metadata.get("optimism_load", 1.0), 2) != 1:
        remarks.append(
            "The level is set so that the totals match on new rows. On the fitted rows, which the model partly "
            f"memorizes, it expects {optimism_load:.2f} times the actual total."
        )
    if large_losses := target_metadata.get("large_losses"):
        remarks.append(
            f"The relativities and held-out results are for amounts capped at {large_losses['cap']:,.15g}, which "
            f"{format_count(large_losses['claims'], 'claim')} exceeded. Every prediction carries a large-loss load of "
            f"{large_losses['load']:.3f}, from a Pareto tail of shape {large_losses['tail_shape']:.2f}; the observed "
            f"excess of those claims would give {large_losses['observed_load']:.3f}."
        )
    if bounds := target_metadata.get("bounds"):
        remarks.append(
            f"Predictions are ground-up costs. {bounds['censored']:.0%} of the claims were censored, and the fit puts "
            f"{bounds['unreported']:.0%} of all losses below their deductibles. Both unobserved ranges depend on the "
            f"shape of the family, {family.name}."
        )
    for text, text_metadata in card["texts"].items():
        if target in text_metadata["unused_for"]:
            remarks.append(
                f"The text '{text}' is not used: its words did not improve out-of-fold predictions, the claims are too "
                f"few to tell, or no word occurs in {card['min_sources']} or more distinct texts or groups."
            )
    return remarks


def _format_trend(card: Card, family: Family, column: str, target: str) -> str:
    def format_rate(rate: float) -> str:
        return f"{rate:+.4g}" if family.is_additive else f"{family.as_multiplier(rate) - 1:+.2%}"

    rate = card["trends"][column][target]
    sentence = f"The trend in '{column}' is {format_rate(rate)} a year"
    if half_width := card["trend_half_widths"][column].get(target):
        sentence += f" (95% interval {format_rate(rate - half_width)} to {format_rate(rate + half_width)})"
    if column in card["inferred_trends"]:
        return f"{sentence} after its last value in training. That rate is shrunk toward zero by its evidence."
    return f"{sentence}, and goes on beyond the data."
