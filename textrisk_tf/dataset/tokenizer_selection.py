"""Choosing how a fit reads its texts: through an adapted pipeline, or as a paper does."""

import numpy as np

from textrisk_tf.dataset.fit_settings import CommonSettings, Preset
from textrisk_tf.errors import InputError
from textrisk_tf.layers.batch import Tokenizer, TokenizerConfig
from textrisk_tf.schema.frames import as_names
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.table_parser import to_model_inputs
from textrisk_tf.text.pipeline import PipelineConfig, adapt_pipeline


def make_tokenizer(
    settings: CommonSettings,
    preset: Preset,
    schema: Schema,
    columns: dict[str, np.ndarray],
    source_ids: dict[str, np.ndarray],
    fit_row_count: int,
    min_sources: int,
) -> Tokenizer:
    """Return the tokenizer of a fit. A pipeline learns from the first `fit_row_count` rows of `columns`."""
    config = PipelineConfig(
        segmented=schema.segmented,
        mask_personal_data=bool(settings.mask_personal_data),
        mark_negation=bool(settings.mark_negation),
        exclude_terms=tuple(as_names(settings.exclude_terms)),
        exclude_patterns=tuple(as_names(settings.exclude_patterns)),
    )
    if schema.texts and not preset.is_published:
        inputs = to_model_inputs({name: columns[name][:fit_row_count] for name in schema.texts}, schema)
        text_columns = [(inputs[key], source_ids[name][:fit_row_count]) for name, key in schema.text_keys.items()]
        return adapt_pipeline(config, text_columns, min_sources)

    if schema.texts and (config.exclude_terms or config.exclude_patterns):
        raise InputError(
            'preset="paper" reads texts as the paper does, so it takes no exclude_terms or exclude_patterns. '
            "Leave out the preset or the exclusions."
        )
    needs_sentences = preset.output_attention or preset.use_spacy or not set(preset.components) <= {"linear", "ngrams"}
    return TokenizerConfig(schema.segmented, scikit_learn=preset.use_sklearn_tokenizer, sentences=needs_sentences)
