"""MiniLM against Hugging Face's tokenizer and sentence-transformers: ids and embeddings."""

import numpy as np
import pandas as pd
import tensorflow as tf
from sentence_transformers import SentenceTransformer

from benchmarks.common import TASKS, print_table
from textrisk_tf import embed
from textrisk_tf.text.backbones import DEFAULT_BACKBONE, load_encoder

_COMPARED_COUNT = 500


def main() -> None:
    encoder = load_encoder(DEFAULT_BACKBONE)
    reference = SentenceTransformer(DEFAULT_BACKBONE.removeprefix("hf://"), device="cpu")
    agreement = {}
    for name in ("nmvccs", "damage", "lgpif"):
        texts = [text for split in ("test", "valid", "train") for text in TASKS[name].read_texts(split)]
        expected_ids = reference.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        actual_ids = encoder.tokenizer(tf.constant(texts)).to_list()
        short_texts = [text for text, ids in zip(texts, expected_ids, strict=True) if len(ids) <= 254][:_COMPARED_COUNT]
        long_texts = [text for text, ids in zip(texts, expected_ids, strict=True) if len(ids) > 254][:20]
        agreement[name] = {
            "texts": len(texts),
            "with other ids": sum(
                actual != expected for actual, expected in zip(actual_ids, expected_ids, strict=True)
            ),
            "embedded": len(short_texts),
            "largest difference": np.abs(embed(short_texts, encoder) - reference.encode(short_texts)).max(),
            # sentence-transformers truncates long texts.
            "past 256 tokens": np.abs(embed(long_texts, encoder) - reference.encode(long_texts)).max()
            if long_texts
            else np.nan,
        }
    print_table("Agreement", pd.DataFrame(agreement).T.convert_dtypes())


if __name__ == "__main__":
    main()
