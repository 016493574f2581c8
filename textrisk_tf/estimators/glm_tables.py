"""A GLM's coefficients as `predict` applies them.

The card has the solver's estimates, from before the component weights, the balance shift and the large-loss load. So
the published estimates are read from the model's layers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from textrisk_tf.components import LEARNERS
from textrisk_tf.components.linear.glm_summary import build_unstandardizing_transform
from textrisk_tf.components.linear.layer import Linear
from textrisk_tf.ensemble.stacking import GLM_COMPONENTS
from textrisk_tf.layers import TfidfEncoder
from textrisk_tf.models import RiskModel
from textrisk_tf.ops.strings import NEGATION_LABEL, format_term
from textrisk_tf.schema.column_types import Numeric
from textrisk_tf.text.pipeline import TextPipeline

_NON_GLM_COMPONENT_NAMES = LEARNERS.keys() - GLM_COMPONENTS


class _Term(NamedTuple):
    name: str
    estimate: float
    std_error: float = np.nan
    note: str = ""


def get_term_encoders(model: RiskModel) -> dict[str, TfidfEncoder]:
    """Return the layer of term coefficients of each text that has one."""
    encoders = {text: model.encoder_of(text, TfidfEncoder) for text in model.schema.texts}
    return {text: encoder for text, encoder in encoders.items() if encoder is not None}


def find_other_components(model: RiskModel) -> list[str]:
    """Return the names of the components with a nonzero weight that no coefficient table describes."""
    active_names = [component.name for component, _ in model.predictor.get_active_components()]
    return [name for name in active_names if name in _NON_GLM_COMPONENT_NAMES]


def format_term_labels(model: RiskModel, terms: Sequence[str]) -> list[str]:
    """Return a distinct label for each term: its words as `tokenize` shows them, joined by spaces.

    The word "no" is quoted before another word, since the pair in "no-fault" is not the negated "fault".
    """
    tokenizer = model.predictor.tokenizer
    if not (isinstance(tokenizer, TextPipeline) and tokenizer.pipeline_config.mark_negation):
        return list(terms)
    labels = []
    for term in terms:
        *leading_words, last_word = term.split(" ")
        leading_words = [f'"{word}"' if word == NEGATION_LABEL.strip() else word for word in leading_words]
        labels.append(" ".join(map(format_term, [*leading_words, last_word])))
    return labels


def compute_applied_coefficients(model: RiskModel) -> dict[str, dict[str, Any]]:
    """Return the card's `glm` entry, with terms and estimates that reproduce the model's η."""
    fits = {}
    for target_index, target in enumerate(model.schema.targets):
        fit = model.card["glm"][target]
        if model.component("linear") is None:
            fits[target] = fit
        else:
            columns = map(list, zip(*_read_terms(model, target_index, fit), strict=True))
            fits[target] = fit | dict(zip(("terms", "estimates", "errors", "notes"), columns, strict=True))
    return fits


def _read_terms(model: RiskModel, target_index: int, fit: dict[str, Any]) -> list[_Term]:
    names, _, transform = build_unstandardizing_transform(model.schema)
    coefficients = np.zeros(transform.shape[1])
    coefficients[0] = model.predictor.intercept[target_index]
    forecast_rates: dict[str, float] = {}
    for component, weights in model.predictor.get_active_components():
        if isinstance(component, Linear):
            weight = weights[target_index]
            coefficients += weight * component.coefficients.numpy()[:, target_index]
            forecast_rates |= {name: weight * rates[target_index] for name, rates in component.forecast_rates}

    columns = {column.name: column for column in model.schema.numeric}
    missing_notes = {f"{name}[missing]": f"{name} counts as {column.mean:.10g}" for name, column in columns.items()}
    terms = []
    for name, estimate, error, note in zip(names, transform @ coefficients, fit["errors"], fit["notes"], strict=True):
        # An aliased level without outcomes has the portfolio's average effect, which is not zero.
        is_omitted = note == "aliased" and estimate == 0
        full_note = "; ".join(filter(None, [note, missing_notes.get(name)]))
        terms.append(_Term(name, np.nan if is_omitted else estimate, error, full_note))
        if name in forecast_rates:
            terms += _build_forecast_terms(columns[name], estimate, forecast_rates[name])
    return terms


def _build_forecast_terms(column: Numeric, slope: float, yearly_rate: float) -> list[_Term]:
    """Return the changes of slope at both ends of an inferred trend's training range."""
    changes = {"below": -slope, "above": yearly_rate / column.units_per_year - slope}
    return [
        _Term(
            f"{column.name}[{side} {column.format_value(bound)}]", change, note=f"times ({column.name} - {bound:.10g})"
        )
        for (side, change), bound in zip(changes.items(), column.bounds, strict=True)
    ]
