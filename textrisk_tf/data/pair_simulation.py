"""The RiskBERT paper's simulation, on premise and hypothesis pairs such as the GLUE diagnostic set's."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from textrisk_tf.errors import require_choice

# The intercept and the scale of φ·b, in the paper's text and in its published code.
_FORMULAS = {"paper": (1.0, 1.0), "code": (0.0, 5.0)}


def simulate_from_pairs(
    premises: Sequence[str],
    hypotheses: Sequence[str],
    embed: Callable[[list[str]], np.ndarray],
    rows: int = 20_000,
    formula: str = "paper",
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate the RiskBERT paper's counts, with λ = exp(1 + 0.2 x1 + 0.4 x2 + φ·b).

    Each row's text is a random pair's premise or hypothesis. φ is the premise's embedding, negated for a hypothesis,
    and b is drawn once from U(0, 1).

    Args:
        premises: The first sentence of each pair.
        hypotheses: The second sentence of each pair.
        embed: A function from a list of texts to their vectors.
        rows: The number of rows.
        formula: "paper" for the formula above, or "code" for that of the paper's code, with no intercept and 5 φ·b.
        seed: The random seed.

    Returns:
        A frame of `text`, `x1`, `x2`, the count `y` and its `true_rate`. A text can be in several pairs, so `best_rate`
        is the optimal prediction, E[λ | text, x]. `by_row` and `by_group` split the rows 70/20/10; the second
        keeps together the sentences that pairs connect (`group`).
    """
    require_choice("formula", formula, _FORMULAS)
    intercept, effect_scale = _FORMULAS[formula]
    generator = np.random.default_rng(seed)
    pair_count = len(premises)
    embeddings = np.asarray(embed(list(premises)), float)
    coefficients = generator.random(embeddings.shape[1])
    # One effect for each premise, followed by one for each hypothesis.
    effects = effect_scale * np.tile(embeddings @ coefficients, 2) * np.repeat([1, -1], pair_count)

    sentence_ids, sentences = pd.factorize(np.array([*premises, *hypotheses], object))
    edges = (sentence_ids[:pair_count], sentence_ids[pair_count:])
    adjacency = sparse.coo_array((np.ones(pair_count), edges), shape=(len(sentences),) * 2)
    group_count, group_ids = connected_components(adjacency, directed=False)
    mean_multipliers = np.bincount(sentence_ids, np.exp(effects)) / np.bincount(sentence_ids)

    sampled_indices = generator.integers(2 * pair_count, size=rows)
    sampled_ids = sentence_ids[sampled_indices]
    x1, x2 = generator.normal(size=(2, rows))
    base_rate = np.exp(intercept + 0.2 * x1 + 0.4 * x2)
    true_rate = base_rate * np.exp(effects[sampled_indices])
    return pd.DataFrame(
        {
            "text": sentences[sampled_ids],
            "x1": x1,
            "x2": x2,
            "y": generator.poisson(true_rate),
            "true_rate": true_rate,
            "best_rate": base_rate * mean_multipliers[sampled_ids],
            "group": group_ids[sampled_ids],
            "by_row": _draw_split_labels(rows, generator),
            "by_group": _draw_split_labels(group_count, generator)[group_ids[sampled_ids]],
        }
    )


def _draw_split_labels(count: int, generator: np.random.Generator) -> np.ndarray:
    split_indices = np.digitize(generator.permutation(count) / count, [0.7, 0.9])
    return np.array(["train", "valid", "test"])[split_indices]
