"""MiniLM against ONNX Runtime and sentence-transformers in encoding, and against transformers in fine-tuning."""

import numpy as np
import onnxruntime
import tensorflow as tf
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer
from transformers import AutoModel, AutoTokenizer

from benchmarks.common import TASKS, build_trainer, build_training_dataset, measure_throughput, print_table
from textrisk_tf import RiskBERTRegressor, embed
from textrisk_tf.components.neural.text_sources import RawTexts
from textrisk_tf.ensemble.hyperparameters import TrainingConfig
from textrisk_tf.models import Schema, build_risk_bert
from textrisk_tf.text.backbones import DEFAULT_BACKBONE, load_encoder

_ENCODED_COUNT = 300
_TRAINED_COUNT = 96
_BATCH_SIZE = 32
_TOP_LAYERS = 2
_WINDOW = 256


class OnnxMiniLM:
    """MiniLM in float32 on ONNX Runtime. It is fastest on small batches of texts of similar length."""

    def __init__(self, name: str = "Xenova/all-MiniLM-L6-v2", batch_size: int = 4) -> None:
        self.session = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        self.batch_size = batch_size
        self.tokenizer.enable_truncation(_WINDOW)
        self.tokenizer.no_padding()

    def __call__(self, texts: list[str]) -> np.ndarray:
        tokens = [encoding.ids for encoding in self.tokenizer.encode_batch(texts)]
        order = np.argsort(list(map(len, tokens)))
        sums = []
        for start in range(0, len(order), self.batch_size):
            batch = [tokens[index] for index in order[start : start + self.batch_size]]
            ids = np.array([token_ids + [0] * (len(batch[-1]) - len(token_ids)) for token_ids in batch])
            inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
            sums.append((self.session.run(None, inputs)[0] * (ids > 0)[..., None]).sum(axis=1))
        vectors = np.concatenate(sums)[np.argsort(order)]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main() -> None:
    frame = TASKS["derailed"].read_split("train")
    model = build_risk_bert(schema=Schema(text="narrative"), hidden_units=0, trained_layers=_TOP_LAYERS)
    network = model.component("bert")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = frame["narrative"].tolist()[:_ENCODED_COUNT]
    reference = SentenceTransformer(name, device="cpu")
    onnx = OnnxMiniLM()
    bfloat16_encoder = load_encoder(DEFAULT_BACKBONE, {"bfloat16": True})
    candidates = {
        "ours": (lambda: embed(texts, network.encoders[0]), _ENCODED_COUNT),
        "ours, bfloat16": (lambda: embed(texts, bfloat16_encoder), _ENCODED_COUNT),
        "ONNX Runtime, float32": (lambda: onnx(texts), _ENCODED_COUNT),
        "sentence-transformers": (lambda: reference.encode(texts), _ENCODED_COUNT),
    }
    print_table("Encoding rail narratives, texts per second", measure_throughput(candidates, round_count=3))
    difference = np.abs(embed(texts[:20], network.encoders[0]) - onnx(texts[:20])).max()
    print(f"Largest difference from ONNX Runtime, on 20 texts: {difference:.1g}")
    cosines = np.sum(embed(texts[:20], bfloat16_encoder) * onnx(texts[:20]), axis=1)
    print(f"In bfloat16, their minimum cosine with it: {cosines.min():.6f}")
    shape = bfloat16_encoder.transformer.shape
    token_count = sum(map(len, onnx.tokenizer.encode_batch(texts)))
    operations = 2 * token_count * shape.layers * shape.width * (4 * shape.width + 2 * shape.inner_width)
    print(f"The dense layers take {operations / _ENCODED_COUNT / 1e9:.2f} GFLOP a text")
    left = tf.ones([1024, shape.width])
    right = tf.ones([shape.width, shape.inner_width])
    products = {"TensorFlow": (lambda: [left @ right for _ in range(50)], 100 * 1024 * int(tf.size(right)))}
    print(f"A bare matrix product runs at {measure_throughput(products)['median'].iloc[0] / 1e9:.0f} GFLOP/s")

    # Both read the same batches of texts of similar length, from raw text, and train the top two layers.
    train = frame[:_TRAINED_COUNT].sort_values("narrative", key=lambda values: values.str.len())
    config = TrainingConfig(batch_size=_BATCH_SIZE, backbone_rate=1e-5, sorts_by_length=True)
    dataset = build_training_dataset(RiskBERTRegressor(text="narrative"), train, ["derailed"])
    trainer = build_trainer(network, dataset, config, RawTexts(network.encoders[0], dataset))
    tokenizer = AutoTokenizer.from_pretrained(name)
    bert = AutoModel.from_pretrained(name)
    head = torch.nn.Linear(384, 1)
    # `Transformer` has no dropout, so it is disabled here too.
    bert.eval().requires_grad_(False).encoder.layer[-_TOP_LAYERS:].requires_grad_(True)
    trainable_parameters = [*bert.encoder.layer[-_TOP_LAYERS:].parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(trainable_parameters, 1e-5, fused=True)

    def run_torch_epoch() -> None:
        for start in range(0, _TRAINED_COUNT, _BATCH_SIZE):
            batch = train[start : start + _BATCH_SIZE]
            inputs = tokenizer(list(batch["narrative"]), padding=True, truncation=True, max_length=_WINDOW)
            inputs = inputs.convert_to_tensors("pt")
            mask = inputs["attention_mask"][..., None]
            eta = head((bert(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1))[:, 0]
            optimizer.zero_grad()
            (eta.exp() - torch.tensor(batch["derailed"].tolist()) * eta).mean().backward()
            torch.nn.utils.clip_grad_norm_(trainable_parameters, 1.0)
            optimizer.step()

    candidates = {
        "ours": (lambda: trainer.run_epoch(1, np.ones(1), 1.0), _TRAINED_COUNT),
        "transformers": (run_torch_epoch, _TRAINED_COUNT),
    }
    print_table(
        f"Fine-tuning in batches of {_BATCH_SIZE}, texts per second", measure_throughput(candidates, round_count=3)
    )


if __name__ == "__main__":
    main()
