"""Graph ops that decompose each row's λ into a product of named factors."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from textrisk_tf.components.base import Contributions
from textrisk_tf.families import TENSORFLOW, get_family
from textrisk_tf.families.links import compute_bounded_exp
from textrisk_tf.layers.batch import Batch
from textrisk_tf.models.predictor import Predictor
from textrisk_tf.ops.ngrams import Words
from textrisk_tf.ops.strings import NEGATION_LABEL, NEGATION_PREFIX, UNSPACED_SCRIPTS
from textrisk_tf.schema.model_schema import Schema

REASON_OUTPUTS = ("reason_kind", "reason_name", "reason_factor")
# The number of covariates and terms that an export lists.
SERVED_REASON_COUNT = 10
LARGE_LOSS_LOAD_NAME = "large-loss load"
_MIN_EFFECT = 1e-7
# Larger effects would overflow a product of factors. The excess goes to the kind "other".
_MAX_LOG_FACTOR = 40.0


class _Candidates(NamedTuple):
    """The effects from which reasons are selected. `label_ids` index `kinds` and `names`; 0 is the empty slot."""

    row_ids: tf.Tensor
    label_ids: tf.Tensor
    effects: tf.Tensor
    kinds: tf.Tensor
    names: tf.Tensor


class _Slot(NamedTuple):
    """A reason that every row has. Each field broadcasts to `[batch, targets]`."""

    kind: str
    name: Any
    effect: tf.Tensor


def compute_reasons(
    predictor: Predictor, batch: Batch, valid: tf.Tensor, reason_count: tf.Tensor | int
) -> dict[str, tf.Tensor]:
    """Return the `REASON_OUTPUTS`, each `[batch, targets, slots]`.

    The slots are the base, the `reason_count` strongest covariates and terms, all others, the large-loss load, the
    offset and the exposure. A classifier has one target: the odds of the row's most likely class, which the base names.
    An unused slot has an empty kind and a neutral factor. An invalid row has NaN factors.
    """
    schema = predictor.schema
    contributions = predictor.compute_contributions(batch)
    eta = predictor.compute_eta(batch)
    outcome_count = len(schema.outcomes)
    base_name = tf.constant("")
    if schema.label:
        base_name = tf.gather(schema.targets, tf.argmax(eta, 1))[:, None]
        contributions, eta = _compute_top_class_contrast(contributions, eta, batch)
    else:
        eta = _get_effective_eta(schema, eta, batch)

    candidates = _collect_candidates(schema, contributions, batch)
    selections = [
        _select_top_effects(candidates, outcome_index, batch.row_count, reason_count)
        for outcome_index in range(outcome_count)
    ]
    label_ids, effects = (tf.stack(tensors, 1) for tensors in zip(*selections, strict=True))
    is_additive = np.array([get_family(family).is_additive for family in schema.families[:outcome_count]])[:, None]
    effects = tf.where(is_additive, effects, tf.clip_by_value(effects, -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR))

    zeros = tf.zeros_like(eta)
    base = contributions.base + zeros
    log_loads = np.log(schema.loads or 1.0)
    slots = [_Slot("base", base_name, base - log_loads), _Slot("other", "", eta - base - tf.reduce_sum(effects, 2))]
    if schema.loads:
        slots.append(_Slot("offset", LARGE_LOSS_LOAD_NAME, log_loads + zeros))
    if schema.offset:
        slots.append(_Slot("offset", schema.offset, batch.columns[schema.offset][:, None] + zeros))
    if schema.exposure:
        slots.append(_Slot("exposure", schema.exposure, tf.math.log(batch.columns[schema.exposure])[:, None] + zeros))

    def add_fixed_slots(selected: tf.Tensor, field: str) -> tf.Tensor:
        base_slot, *other_slots = (tf.broadcast_to(getattr(slot, field), tf.shape(eta))[..., None] for slot in slots)
        return tf.concat([base_slot, selected, *other_slots], 2)

    effects = add_fixed_slots(effects, "effect")
    factors = tf.where(is_additive, effects, tf.exp(effects))
    return {
        "reason_kind": add_fixed_slots(tf.gather(candidates.kinds, label_ids), "kind"),
        "reason_name": add_fixed_slots(tf.gather(candidates.names, label_ids), "name"),
        "reason_factor": tf.where(valid[:, None, None], factors, np.float64(np.nan)),
    }


def _collect_candidates(schema: Schema, contributions: Contributions, batch: Batch) -> _Candidates:
    """Flatten the effects of the covariates and of each row's terms into one list."""
    row_ids = [tf.zeros([0], tf.int64)]
    label_ids = [tf.zeros([0], tf.int64)]
    effects = [tf.zeros([0, len(schema.outcomes)], tf.float64)]
    kinds = [tf.constant(["", *(kind for kind, _ in contributions.named)])]
    names = [tf.constant(["", *(name for _, name in contributions.named)])]
    for label_id, named_effects in enumerate(contributions.named.values(), 1):
        row_ids.append(tf.range(tf.cast(batch.row_count, tf.int64)))
        label_ids.append(tf.zeros_like(row_ids[-1]) + label_id)
        effects.append(named_effects)
    for text, word_effects in contributions.words.items():
        words = batch.get_words(text)._replace(unique_tokens=batch.get_texts(text).get_labels())
        term_row_ids, term_ids, terms, term_effects = _sum_effects_by_term(words, word_effects)
        first_label_id = sum(tf.size(previous_names, tf.int64) for previous_names in names)
        row_ids.append(term_row_ids)
        label_ids.append(term_ids + first_label_id)
        effects.append(term_effects)
        terms = tf.strings.regex_replace(terms, f"^{NEGATION_PREFIX}", NEGATION_LABEL)
        names.append(f"{text}: " + terms if len(schema.texts) > 1 else terms)
        kinds.append(tf.fill(tf.shape(terms), "term"))
    return _Candidates(*(tf.concat(tensors, 0) for tensors in (row_ids, label_ids, effects, kinds, names)))


def _get_effective_eta(schema: Schema, eta: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Return the η whose exponential is λ. It is lower where the inverse log link has left the exponential."""
    offset = batch.columns[schema.offset][:, None] if schema.offset else 0.0
    has_log_link = np.array([get_family(family).link.name == "log" for family in schema.families])
    log_mean = tf.math.log(compute_bounded_exp(tf.maximum(eta + offset, 0.0), TENSORFLOW))
    return tf.where(has_log_link & (eta + offset > 0), log_mean - offset, eta)


def _compute_top_class_contrast(
    contributions: Contributions, eta: tf.Tensor, batch: Batch
) -> tuple[Contributions, tf.Tensor]:
    """Return the contributions to the log odds of each row's most likely class, and those log odds.

    Each effect is contrasted with its probability-weighted mean over the other classes.
    """
    is_top_class = tf.one_hot(tf.argmax(eta, 1), eta.shape[1], dtype=tf.float64)
    other_eta = tf.where(is_top_class > 0, np.float64(-np.inf), eta)
    log_odds = (tf.reduce_max(eta, 1) - tf.reduce_logsumexp(other_eta, 1))[:, None]
    contrast = is_top_class - tf.nn.softmax(other_eta)
    named_effects = {key: tf.reduce_sum(effects * contrast, 1, True) for key, effects in contributions.named.items()}
    word_effects = {
        text: tf.reduce_sum(effects * tf.gather(contrast, batch.get_words(text).row_ids), 1, True)
        for text, effects in contributions.words.items()
    }
    base = log_odds - tf.reduce_sum((eta - contributions.base) * contrast, 1, True)
    return Contributions(base, named_effects, word_effects), log_odds


def _sum_effects_by_term(words: Words, effects: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Sum `effects` over each row's occurrences of a term. Return row ids, term ids, the unique terms and the sums."""
    terms, term_ids = _join_character_pairs(words, tf.reduce_sum(tf.abs(effects), 1))
    unique_terms, unique_term_ids = tf.unique(terms, tf.int64)
    term_count = tf.maximum(tf.size(unique_terms, tf.int64), 1)
    keys, key_indices = tf.unique(words.row_ids * term_count + tf.gather(unique_term_ids, term_ids))
    sums = tf.math.unsorted_segment_sum(effects, key_indices, tf.size(keys))
    return keys // term_count, keys % term_count, unique_terms, sums


def _join_character_pairs(words: Words, magnitudes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the terms, and each word's term id.

    A single character of a script without spaces is uninformative, so its term includes the neighbor with the larger
    magnitude. Any other word is a term by itself.
    """
    tokens = words.unique_tokens
    is_character = tf.gather(tf.strings.regex_full_match(tokens, rf"[{UNSPACED_SCRIPTS}]\p{{M}}*"), words.token_ids)
    is_adjacent_pair = (
        is_character[:-1]
        & is_character[1:]
        & (words.token_positions[1:] == words.token_positions[:-1] + 1)
        & (words.row_ids[1:] == words.row_ids[:-1])
    )
    word_count = tf.size(magnitudes)
    no_neighbor = np.float64(-1)
    left = tf.where(is_adjacent_pair, magnitudes[:-1], no_neighbor)
    left = tf.pad(left, [[1, 0]], constant_values=no_neighbor)[:word_count]
    right = tf.where(is_adjacent_pair, magnitudes[1:], no_neighbor)
    right = tf.pad(right, [[0, 1]], constant_values=no_neighbor)[:word_count]
    paired_indices = tf.where(tf.maximum(left, right) >= 0)
    pair_starts = paired_indices[:, 0] - tf.cast(tf.gather(left > right, paired_indices[:, 0]), tf.int64)

    token_count = tf.size(tokens, tf.int64)
    pair_keys = tf.gather(words.token_ids, pair_starts) * token_count + tf.gather(words.token_ids, pair_starts + 1)
    unique_keys, pair_ids = tf.unique(pair_keys, tf.int64)
    radix = tf.maximum(token_count, 1)
    pairs = tf.gather(tokens, unique_keys // radix) + tf.gather(tokens, unique_keys % radix)
    term_ids = tf.tensor_scatter_nd_update(words.token_ids, paired_indices, token_count + pair_ids)
    return tf.concat([tokens, pairs], 0), term_ids


def _select_top_effects(
    candidates: _Candidates, outcome_index: int, row_count: tf.Tensor, reason_count: tf.Tensor | int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the label ids and effects, `[batch, reason_count]`, of each row's largest effects, padded with zeros."""
    effects = candidates.effects[:, outcome_index]
    kept_indices = tf.where(tf.abs(effects) > _MIN_EFFECT)[:, 0]
    row_ids = tf.gather(candidates.row_ids, kept_indices)
    label_ids = tf.gather(candidates.label_ids, kept_indices)
    effects = tf.gather(effects, kept_indices)
    # The bits of a positive float sort like its value, so one sort orders by row and then by magnitude.
    sort_keys = tf.cast(tf.bitcast(tf.cast(tf.abs(effects), tf.float32), tf.int32), tf.int64) - row_ids * 2**31
    order = tf.math.top_k(sort_keys, tf.size(sort_keys)).indices
    counts = tf.math.unsorted_segment_sum(tf.ones_like(order), row_ids, row_count)[:, None]
    ranks = tf.range(reason_count)
    padding_index = tf.size(order)
    sorted_indices = tf.where(ranks < counts, tf.cumsum(counts, exclusive=True) + ranks, padding_index)
    indices = tf.gather(tf.concat([order, [padding_index]], 0), sorted_indices)
    return tf.gather(tf.pad(label_ids, [[0, 1]]), indices), tf.gather(tf.pad(effects, [[0, 1]]), indices)
