"""Pretrained backbones with their tokenizers, from Hugging Face's layout or KerasNLP's."""

from textrisk_tf.text.backbones.encoder_loading import DEFAULT_BACKBONE, PAPER_BACKBONE, Pretrained, load_encoder

__all__ = ["DEFAULT_BACKBONE", "PAPER_BACKBONE", "Pretrained", "load_encoder"]
