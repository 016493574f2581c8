"""Detection of ops that a stock CPU build of TF-Serving 2.20 cannot run."""

import re
from itertools import chain
from typing import Any

import tensorflow as tf

# The server links more of tensorflow-text; these are the ones that work on text for a model.
_TEXT_OPS = {
    "CaseFoldUTF8",
    "FastBertNormalize",
    "FastWordpieceTokenizeWithOffsets",
    "FindSourceOffsets",
    "NormalizeUTF8",
    "NormalizeUTF8WithOffsetsMap",
    "RegexSplitWithOffsets",
    "WhitespaceTokenizeWithOffsets",
    "WordpieceTokenizeWithOffsets",
}
_UNSERVABLE_OP_PATTERN = re.compile("PyFunc|Cudnn|Xla|Nccl|TPU")


def find_unservable_ops(graph: Any) -> list[str]:
    """Return the ops of a GraphDef, including its functions, that the server cannot run."""
    nodes = list(chain(graph.node, *(function.node_def for function in graph.library.function)))
    op_names = {node.op for node in nodes} - {function.signature.name for function in graph.library.function}
    unservable = {
        name for name in op_names - _TEXT_OPS if _UNSERVABLE_OP_PATTERN.search(name) or not hasattr(tf.raw_ops, name)
    }
    for definition in chain(nodes, graph.library.function):
        if "_XlaMustCompile" in definition.attr and definition.attr["_XlaMustCompile"].b:
            unservable.add("XLA (jit_compile)")
    unservable |= {f"{node.op} pinned to a GPU" for node in nodes if "GPU" in node.device.upper()}
    return sorted(unservable)
