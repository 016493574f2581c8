"""The one reading of a text that all of a model's components share."""

from textrisk_tf.text.pipeline.adaptation import adapt_pipeline
from textrisk_tf.text.pipeline.layer import PipelineConfig, TextPipeline

__all__ = ["PipelineConfig", "TextPipeline", "adapt_pipeline"]
