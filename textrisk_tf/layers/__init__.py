"""Keras layers, all of which work in custom models with the standard `compile` and `fit`."""

from textrisk_tf.layers.attention_pool import AttentionPool
from textrisk_tf.layers.bert_encoder import BertEncoder, BertSettings
from textrisk_tf.layers.bilstm import BiLSTM
from textrisk_tf.layers.han_encoder import HANEncoder, HANSettings
from textrisk_tf.layers.heads import ExponentialFamilyHead, PoissonHead
from textrisk_tf.layers.hidden import HiddenLayer
from textrisk_tf.layers.segmenter import Segmenter
from textrisk_tf.layers.tfidf_encoder import TfidfEncoder
from textrisk_tf.layers.time_distributed import TimeDistributed
from textrisk_tf.layers.word_embedding import WordEmbedding

__all__ = [
    "AttentionPool",
    "BertEncoder",
    "BertSettings",
    "BiLSTM",
    "ExponentialFamilyHead",
    "HANEncoder",
    "HANSettings",
    "HiddenLayer",
    "PoissonHead",
    "Segmenter",
    "TfidfEncoder",
    "TimeDistributed",
    "WordEmbedding",
]
