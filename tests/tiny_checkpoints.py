"""Hugging Face checkpoints of MPNet and ModernBERT with random weights, which transformers also loads."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import BertWordPieceTokenizer, Tokenizer, models, normalizers, pre_tokenizers, processors

WIDTH = 8
INNER_WIDTH = 12
LAYER_COUNT = 2
HEAD_COUNT = 2


def save_checkpoint(directory, tokenizer, config, shapes):
    generator = np.random.default_rng(0)
    tensors = {
        key: (generator.normal(0, 0.3, shape) + key.lower().endswith("norm.weight")).astype("float32")
        for key, shape in shapes.items()
    }
    save_file(tensors, directory / "model.safetensors")
    tokenizer.save(str(directory / "tokenizer.json"))
    dimensions = {
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": WIDTH,
        "intermediate_size": INNER_WIDTH,
        "num_hidden_layers": LAYER_COUNT,
        "num_attention_heads": HEAD_COUNT,
    }
    (directory / "config.json").write_text(json.dumps(config | dimensions))
    return directory


def save_mpnet(directory):
    letters = string.ascii_lowercase
    tokens = ["<s>", "<pad>", "</s>", "[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = BertWordPieceTokenizer({token: token_id for token_id, token in enumerate(tokens)})
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    shapes = {
        "embeddings.word_embeddings.weight": (len(tokens), WIDTH),
        "embeddings.position_embeddings.weight": (130, WIDTH),
        "encoder.relative_attention_bias.weight": (32, HEAD_COUNT),
    }
    block = {f"attention.attn.{name}": (WIDTH, WIDTH) for name in "qkvo"} | {
        "attention.LayerNorm": (WIDTH,),
        "intermediate.dense": (INNER_WIDTH, WIDTH),
        "output.dense": (WIDTH, INNER_WIDTH),
        "output.LayerNorm": (WIDTH,),
    }
    layers = {f"encoder.layer.{index}.{name}": shape for index in range(LAYER_COUNT) for name, shape in block.items()}
    for name, shape in (layers | {"embeddings.LayerNorm": (WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    config = {"model_type": "mpnet", "max_position_embeddings": 130, "hidden_dropout_prob": 0.1, "layer_norm_eps": 1e-5}
    return save_checkpoint(directory, tokenizer, config, shapes)


def save_modern_bert(directory):
    merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he")]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: token_id for token_id, token in enumerate(tokens)}, merges))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_tokens(["  ", "   ", "|||PHONE|||"])
    tokenizer.add_special_tokens(["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"])
    special_ids = [(token, tokenizer.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=special_ids)
    shapes = {
        "embeddings.tok_embeddings": (tokenizer.get_vocab_size(), WIDTH),
        "embeddings.norm": (WIDTH,),
        "final_norm": (WIDTH,),
    }
    block = {
        "attn_norm": (WIDTH,),
        "attn.Wqkv": (3 * WIDTH, WIDTH),
        "attn.Wo": (WIDTH, WIDTH),
        "mlp_norm": (WIDTH,),
        "mlp.Wi": (2 * INNER_WIDTH, WIDTH),
        "mlp.Wo": (WIDTH, INNER_WIDTH),
    }
    shapes |= {f"layers.{index}.{name}": shape for index in range(LAYER_COUNT) for name, shape in block.items()}
    del shapes["layers.0.attn_norm"]
    config = {
        "model_type": "modernbert",
        "local_attention": 8,
        "global_attn_every_n_layers": 2,
        "global_rope_theta": 160_000.0,
        "local_rope_theta": 10_000.0,
        "norm_eps": 1e-5,
        "pad_token_id": tokenizer.token_to_id("[PAD]"),
    }
    return save_checkpoint(
        directory, tokenizer, config, {f"model.{key}.weight": shape for key, shape in shapes.items()}
    )
