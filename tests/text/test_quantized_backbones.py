import keras_nlp
import pytest

from textrisk_tf import InputError
from textrisk_tf.text.backbones import load_encoder


@pytest.mark.parametrize("architecture", ["BertBackbone", "MPNetBackbone"])
def test_a_quantized_backbone_is_rejected_by_name(architecture, tiny_backbone):
    backbone = getattr(keras_nlp.models, architecture)(300, num_layers=1, num_heads=2, hidden_dim=8, intermediate_dim=8)
    backbone.token_embedding.quantize("int8")
    with pytest.raises(InputError, match="It is quantized"):
        load_encoder(backbone, tokenizer=tiny_backbone)
