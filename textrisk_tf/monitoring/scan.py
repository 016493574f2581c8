"""The `monitor` function, which makes one pass over the chunks of a table."""

from functools import partial
from itertools import chain
from typing import Any

import pandas as pd

from textrisk_tf.data.formats.source import ReadOptions
from textrisk_tf.data.table_reader import iter_frames
from textrisk_tf.errors import InputError
from textrisk_tf.inference.fitted_model import FittedModel, as_fitted_model
from textrisk_tf.models.metadata import require_estimator_card
from textrisk_tf.monitoring.drift import Drift
from textrisk_tf.monitoring.experience import Experience
from textrisk_tf.monitoring.extremes import ExtremePredictions
from textrisk_tf.monitoring.periods import PeriodBinner
from textrisk_tf.monitoring.prediction_changes import PredictionChanges
from textrisk_tf.monitoring.result import Monitoring
from textrisk_tf.monitoring.table_chunk import MonitoredChunk
from textrisk_tf.schema.date_parser import DateParser
from textrisk_tf.schema.format_inference import ColumnParser
from textrisk_tf.schema.frames import find_header, get_column
from textrisk_tf.schema.number_parser import OutcomeParser
from textrisk_tf.schema.table_parser import iter_chunks_with_votes
from textrisk_tf.serialization.remarks import WEIGHTS_CHANGED_REMARK


def monitor(
    model: FittedModel,
    table: Any,
    against: FittedModel | None = None,
    time: str | None = None,
    options: ReadOptions | None = None,
    max_dislocation: float | None = None,
) -> Monitoring:
    """Compare new claims with a model's training data, and with its predictions if they have outcomes.

    Args:
        model: A fitted estimator.
        table: A table, or the path of a file, which need not fit in memory.
        against: The previous model, to show how far predictions move from its own.
        time: A column of dates or numbered periods, for actual against expected. By default it is the model's time or
            trend column, if the table has that.
        options: How to read a file that could be read in two ways.
        max_dislocation: With `against`, the largest share of rows whose prediction may move by over 10% without a flag.

    Returns:
        A `Monitoring`, whose `flags` say what to look into.
    """
    _validate_max_dislocation(max_dislocation, against)
    model = as_fitted_model(model)
    against = None if against is None else as_fitted_model(against)
    require_estimator_card(model.card_, "Monitoring")
    # This also verifies the card, so it precedes every use of it.
    fingerprint = model.fingerprint_
    settings = model.card_["settings"]
    time_columns = [time] if time else [name for name in (settings.get("time"), settings.get("trend")) if name]
    changes = None if against is None else PredictionChanges(model, against)
    parser_classes = _collect_parser_classes(model, against, time_columns)
    expected_columns = [*model.schema_.columns, *model.schema_.outcomes, *parser_classes]
    frames = iter_chunks_with_votes(partial(iter_frames, table, expected_columns, options), parser_classes)
    first_frame = next(frames)
    drift = Drift(model)
    experience = Experience(model, _create_period_binner(first_frame, time_columns, is_required=bool(time)))
    extremes = None if model.schema_.label else ExtremePredictions(model)
    for frame in chain([first_frame], frames):
        chunk = MonitoredChunk(model, frame)
        drift.add(chunk)
        extreme_mask = extremes.add(chunk) if extremes else None
        if chunk.has_outcomes:
            experience.add(chunk.replace_invalid_exposures(), extreme_mask)
        if changes:
            changes.add(chunk)
    totals = experience.to_frame()
    extreme_predictions = extremes.to_frame() if extremes else None
    return Monitoring(
        rows=drift.counts.row_count,
        drift=drift.to_frame(),
        distributions=drift.build_distribution_table(),
        actual_vs_expected=totals,
        dislocation=changes.build_change_table() if changes else None,
        segments=changes.build_segment_table() if changes else None,
        remarks=_describe_skipped_checks(
            chunk, has_totals=totals is not None, has_extremes=extreme_predictions is not None
        ),
        extreme_predictions=extreme_predictions,
        large_changes=changes.build_limit_table(max_dislocation) if changes else None,
        fingerprint=fingerprint,
        previous_fingerprint=None if against is None else against.fingerprint_,
    )


def _validate_max_dislocation(max_dislocation: float | None, previous_model: FittedModel | None) -> None:
    if max_dislocation is None:
        return
    if previous_model is None:
        raise InputError("--max-dislocation (max_dislocation=) needs the previous model. Give --against (against=).")
    if not 0 <= max_dislocation < 1:
        raise InputError(
            f"--max-dislocation (max_dislocation=) must be a share of at least 0 and below 1, not {max_dislocation:g}. "
            "For 5% of the rows, give 0.05."
        )


def _collect_parser_classes(
    model: FittedModel, previous_model: FittedModel | None, time_columns: list[str]
) -> dict[str, type[ColumnParser]]:
    """Return the parser class of each column whose format must be inferred from the whole table."""
    parser_classes: dict[str, type[ColumnParser]] = dict.fromkeys(time_columns, DateParser)
    if not model.schema_.label:
        outcome_columns = [*model.schema_.targets, model.card_["settings"].get("censored")]
        parser_classes |= dict.fromkeys(filter(None, outcome_columns), OutcomeParser)
    if previous_model is not None:
        parser_classes |= previous_model.scorer_.parser_classes
    return parser_classes | model.scorer_.parser_classes


def _create_period_binner(frame: pd.DataFrame, time_columns: list[str], is_required: bool) -> PeriodBinner | None:
    for name in time_columns:
        if is_required or find_header(frame.columns, name) is not None:
            return PeriodBinner(name, get_column(frame, name, " for the periods"))
    return None


def _describe_skipped_checks(chunk: MonitoredChunk, has_totals: bool, has_extremes: bool) -> list[str]:
    card = chunk.model.card_
    remarks = [WEIGHTS_CHANGED_REMARK] if card.get("weights_changed") else []
    if has_extremes and chunk.has_outcomes:
        remarks.append("Rows with an extreme prediction are excluded from the actual and expected totals.")
    if not has_totals:
        subject = "No other row" if has_extremes and chunk.has_outcomes else "No row"
        remarks.append(f"{subject} has an outcome, so actual is not compared with expected.")
    if chunk.schema.texts and card["has_groups"] and chunk.groups is None:
        remarks.append(f"New words are not listed: the privacy rule needs the column '{chunk.settings['group']}'.")
    if any(profile["design_effect"] is None for profile in card["profiles"].values()):
        remarks.append("The model is of an older format, so some checks are left out. Fit it again to get them all.")
    return remarks
