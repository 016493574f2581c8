"""Scoring a Spark data frame. Needs `pip install "textrisk_tf[spark]"`, on the workers too."""

import os
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from pyspark import AccumulatorParam, Broadcast, TaskContext
from pyspark.sql import Column, DataFrame, functions, types

from textrisk_tf.atomic_io import PathLike
from textrisk_tf.errors import DataWarning, require_choice
from textrisk_tf.estimators import RiskEstimator, load
from textrisk_tf.inference.fitted_model import as_fitted_model
from textrisk_tf.inference.scorer import Scorer
from textrisk_tf.inference.scoring_counts import ScoringCounts
from textrisk_tf.models import RiskModel
from textrisk_tf.schema.frames import find_header
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.table_parser import count_format_votes
from textrisk_tf.serialization.model_file import deserialize_model, serialize_model

_MAX_CACHED_SCORERS = 4
_SPARK_TYPES = {"f": types.DoubleType, "i": types.LongType, "b": types.BooleanType}
# Spark reuses worker processes, so this cache persists across tasks.
_scorer_cache: dict[str, Scorer] = {}


def score(
    dataframe: DataFrame,
    model: RiskEstimator | RiskModel | PathLike,
    quantiles: Sequence[float] = (),
    exceed: Sequence[float] = (),
    reasons: int = 0,
    layers: Sequence[tuple[float, float]] = (),
    decimal: str | None = None,
    dates: str | None = None,
    diagnostics: bool = False,
) -> DataFrame:
    """Score a Spark data frame.

    Args:
        dataframe: The rows. Only the columns that the model reads leave the JVM.
        model: A fitted estimator, a builder's model, or a `.keras` file that the driver can read. It is sent to each
            machine once and loaded once in each worker process.
        quantiles: As in the estimators' `predict_table`.
        exceed: As in the estimators' `predict_table`.
        reasons: As in the estimators' `predict_table`.
        layers: As in the estimators' `predict_table`.
        decimal: The decimal mark of numbers in string columns, "." or ",". By default a preliminary job infers it.
        dates: The order of dates in string columns, "dmy" or "mdy". By default the same job infers it.
        diagnostics: As in the estimators' `predict_table`.

    Returns:
        The data frame with the columns that `predict_table` appends, and null where a row cannot be scored. Once a job
        has run, its `scoring_counts.value` says how many rows had missing, unseen, out-of-range or unreadable values.
        The driver warns when the first of them arrive.
    """
    require_choice("decimal", decimal, (None, ".", ","))
    require_choice("dates", dates, (None, "dmy", "mdy"))
    fitted_model = load(model) if isinstance(model, str | os.PathLike) else as_fitted_model(model)
    scorer = fitted_model.scorer_
    context = dataframe.sparkSession.sparkContext
    # Scoring an empty frame makes a missing column or an invalid argument fail on the driver, not in a worker.
    empty_frame = pd.DataFrame(columns=dataframe.columns, dtype=object)
    scored_dtypes = scorer.predict_table(empty_frame, quantiles, exceed, reasons, layers, diagnostics).dtypes
    output_dtypes = scored_dtypes.iloc[len(dataframe.columns) :]
    output_names = list(output_dtypes.index)
    headers = {name: find_header(dataframe.columns, name) for name in [*scorer.schema.columns, *scorer.parser_classes]}
    votes = _collect_format_votes(dataframe, scorer, headers)
    options = ParseOptions(decimal=decimal, dates=dates, votes=votes, lenient=True)
    model_broadcast = context.broadcast(serialize_model(fitted_model.model_))
    model_id = uuid.uuid4().hex
    total_counts = context.accumulator(ScoringCounts(), _ScoringCountsAccumulator())

    def predict_batch(batch: pd.DataFrame) -> pd.DataFrame:
        options.attach_to(batch)
        batch_counts = ScoringCounts()
        worker_scorer = _get_or_load_scorer(model_id, model_broadcast)
        scored_batch = worker_scorer.predict_table(batch, quantiles, exceed, reasons, layers, diagnostics, batch_counts)
        total_counts.add(batch_counts)
        return scored_batch[output_names]

    output_fields = [
        types.StructField(name, _SPARK_TYPES.get(dtype.kind, types.StringType)())
        for name, dtype in output_dtypes.items()
    ]
    pandas_udf: Any = functions.pandas_udf
    # Spark may evaluate a deterministic function twice on a row, which would count the row twice.
    predict_udf = pandas_udf(predict_batch, types.StructType(output_fields)).asNondeterministic()
    date_headers = {headers[name] for name in scorer.schema.date_columns}
    input_columns = [
        _select_input_column(dataframe, header, is_date=header in date_headers)
        for header in dict.fromkeys(filter(None, headers.values()))
    ]
    # The model id is also a unique name for the temporary column of structs.
    scored = dataframe.withColumn(model_id, predict_udf(functions.struct(*input_columns)))
    scored = scored.select("*", *(scored[model_id][name].alias(name) for name in output_names)).drop(model_id)
    scored.scoring_counts = total_counts  # type: ignore[attr-defined]
    return scored


class _ScoringCountsAccumulator(AccumulatorParam):
    """Sums the batches' counts, and warns on the driver when a count first becomes nonzero."""

    def zero(self, value: ScoringCounts) -> ScoringCounts:
        return ScoringCounts()

    def addInPlace(self, total: ScoringCounts, increment: ScoringCounts) -> ScoringCounts:  # noqa: N802
        previous_message_count = len(total.remarks())
        total += increment
        messages = total.remarks()
        if TaskContext.get() is None and len(messages) > previous_message_count:
            warnings.warn(f"In the first {total.row_count:,} rows: {'; '.join(messages)}.", DataWarning, stacklevel=1)
        return total


def _collect_format_votes(
    dataframe: DataFrame, scorer: Scorer, headers: dict[str, str | None]
) -> dict[str, Counter[str]]:
    """Run a job that sums the format votes of the quantities in string columns over all partitions."""
    parser_classes = {}
    for name, parser_class in scorer.parser_classes.items():
        header = headers[name]
        if header and dataframe.schema[header].dataType.typeName() in ("string", "char", "varchar"):
            parser_classes[name] = parser_class
    if dataframe.isStreaming:
        # A stream cannot be scanned in advance. These votes make every batch use the model's stored formats.
        return {name: Counter(ambiguous=1) for name in parser_classes}
    if not parser_classes:
        return {}

    def count_partition_votes(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        named_batches = (batch.set_axis(list(parser_classes), axis=1) for batch in batches)
        records = [
            (name, vote, row_count)
            for name, column_votes in count_format_votes(named_batches, parser_classes).items()
            for vote, row_count in column_votes.items()
        ]
        if records:
            yield pd.DataFrame(records, columns=["name", "vote", "row_count"])

    columns = [
        _select_input_column(dataframe, str(headers[name])).alias(f"c{index}")
        for index, name in enumerate(parser_classes)
    ]
    strings: Any = dataframe.select(*columns)
    partition_votes = strings.mapInPandas(count_partition_votes, "name string, vote string, row_count long")
    votes: dict[str, Counter[str]] = {name: Counter() for name in parser_classes}
    for name, vote, row_count in partition_votes.collect():
        votes[name][vote] += row_count
    return votes


def _select_input_column(dataframe: DataFrame, name: str, is_date: bool = False) -> Column:
    """Return the column `name`, cast to a type that converts to pandas without loss."""
    column = dataframe[f"`{name.replace('`', '``')}`"]
    data_type = dataframe.schema[name].dataType
    if is_date and data_type == types.TimestampType():
        # A worker would get the session's local time without its offset, and read it as UTC.
        column = functions.date_format(column, "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX")
    elif data_type == types.LongType():
        # pandas would convert a column with nulls to floats, which rounds long codes.
        column = column.cast("string")
    return column.alias(name)


def _get_or_load_scorer(model_id: str, model_broadcast: Broadcast) -> Scorer:
    if model_id not in _scorer_cache:
        if task := TaskContext.get():
            # Otherwise every worker on a machine would start a thread for each of its cores.
            for variable in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
                os.environ.setdefault(variable, str(task.cpus()))
        if len(_scorer_cache) == _MAX_CACHED_SCORERS:
            del _scorer_cache[next(iter(_scorer_cache))]
        _scorer_cache[model_id] = as_fitted_model(deserialize_model(model_broadcast.value)).scorer_
    return _scorer_cache[model_id]
