"""The commands that fit, score and export a model."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from textrisk_cli.commands.estimator_builder import build_estimator, get_expected_columns
from textrisk_cli.commands.paths import get_read_options, validate_output_path
from textrisk_tf import GLMRegressor, InputError, load
from textrisk_tf.atomic_io import write_atomically
from textrisk_tf.data import iter_table, read_table, write_table
from textrisk_tf.data.table_writer import require_output_format
from textrisk_tf.errors import format_count, require_choice
from textrisk_tf.export import ServingClient
from textrisk_tf.inference.scoring_counts import ScoringCounts
from textrisk_tf.schema.table_parser import iter_chunks_with_votes
from textrisk_tf.serialization.model_file import validate_model_path


def run_fit(options: Namespace) -> None:
    """Fit an estimator to a table and save it."""
    if not (options.target or options.init_model):
        raise InputError("--target is required, unless --init-model supplies the targets.")
    validate_model_path(options.out)
    if options.save_config:
        require_choice("The extension of --save-config", Path(options.save_config).suffix.lower(), [".toml"])
    for path in filter(None, (options.out, options.save_config)):
        validate_output_path(path, options.data, options.valid, options.exclude_terms_file, options.config)
    # Giving both options the same path replaces the model on purpose. An alias of that path is likely a mistake.
    if options.init_model and Path(options.init_model) != Path(options.out):
        validate_output_path(options.out, options.init_model)
    previous = load(options.init_model) if options.init_model else None
    estimator = build_estimator(options, previous.card_["estimator"] if previous else None)
    targets = options.target
    expected_columns = get_expected_columns(options)
    fit_arguments: dict[str, Any] = {}
    if previous:
        targets = targets or list(previous.schema_.outcomes)
        expected_columns = list(dict.fromkeys([*expected_columns, *targets, *previous.schema_.columns]))
        fit_arguments["init_model"] = options.init_model
    frame = read_table(options.data, expected_columns, get_read_options(options))
    validation_frame = read_table(options.valid, expected_columns, get_read_options(options)) if options.valid else None
    estimator.fit(frame, targets, validation_data=validation_frame, **fit_arguments)
    estimator.save(options.out)
    if isinstance(estimator, GLMRegressor) and estimator.schema_.covariates and "glm" in estimator.card_:
        print(estimator.summary())
    print(f"Wrote {options.out}")
    if options.save_config:
        with write_atomically(options.save_config) as temporary_path:
            temporary_path.write_text(options.config_document, "utf-8")
        print(f"Wrote {options.save_config}")


def run_score(options: Namespace) -> None:
    """Score a table in chunks, with a model file or a server, and write the predictions."""
    require_output_format(options.out)
    validate_output_path(options.out, options.data, options.model)
    scorer = (ServingClient(options.model) if "://" in options.model else load(options.model)).scorer_
    counts = ScoringCounts()
    read_chunks = partial(iter_table, options.data, scorer.schema.columns, get_read_options(options))

    def score_chunks() -> Iterator[pd.DataFrame]:
        with tqdm(desc="Scoring", unit=" rows", disable=None, leave=False) as progress_bar:
            for chunk in iter_chunks_with_votes(read_chunks, scorer.parser_classes):
                yield scorer.predict_table(
                    chunk, options.quantile, options.exceed, options.reasons, options.layer, options.diagnostics, counts
                )
                progress_bar.update(len(chunk))

    write_table(score_chunks(), options.out)
    for remark in counts.remarks():
        print(f"Note: {remark}.", file=sys.stderr)
    print(f"Wrote {format_count(counts.row_count, 'row')} to {options.out}")
    print(f"Model fingerprint: {scorer.get_fingerprint() or 'none; export the model again to record it'}")


def run_export(options: Namespace) -> None:
    """Export a model file as the next SavedModel version."""
    print(f"Wrote {load(options.model).export(options.output_directory)}")
