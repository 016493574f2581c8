"""The fairness results of each outcome of a model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from textrisk_tf.evaluation.fairness.groups import GAP_COLUMNS, GROUP_COLUMNS, iter_group_tables
from textrisk_tf.evaluation.fairness.proxies import PROXY_COLUMNS, iter_proxy_records
from textrisk_tf.evaluation.fairness.sensitive_terms import SENSITIVE_COLUMNS, iter_sensitive_records
from textrisk_tf.explain.corpus import Corpus
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.randomness import create_generator

# Indexing words is slow, so terms are searched in a sample of about this size, or of the minimum number of rows.
_SAMPLE_CHARACTERS = 3_000_000
_MIN_SAMPLE_ROWS = 2000


@dataclass
class Fairness:
    """The predictions of one outcome by protected group. For a classifier, each table's `target` is a class.

    Attributes:
        attributes: The protected columns.
        groups: Each group's `mean` prediction for one unit of exposure, and its `ratio` of actual over expected.
        gaps: Each group's mean over that of the largest group, and the part of that `gap` that comes from the text.
        proxies: The terms that both mark a group and move λ, the most influential first.
    """

    attributes: list[str]
    groups: pd.DataFrame
    gaps: pd.DataFrame
    proxies: pd.DataFrame

    @property
    def exclude_terms(self) -> list[str]:
        """The terms of `proxies`, as the estimators' argument of this name takes them."""
        return self.proxies["term"].unique().tolist()


class FairnessResults(NamedTuple):
    """An outcome's `fairness`, which is None without protected columns, and its `sensitive_terms`."""

    fairness: Fairness | None
    sensitive_terms: pd.DataFrame

    @property
    def suspect_terms(self) -> list[str]:
        """The proxies, followed by the other terms that look like a protected attribute.

        Names are omitted, since most of those that survive masking are places and makes.
        """
        proxies = self.fairness.exclude_terms if self.fairness else []
        sensitive_terms = self.sensitive_terms["term"][self.sensitive_terms["kind"] != "name"]
        return list(dict.fromkeys([*proxies, *sensitive_terms]))


def assess_fairness(scored: ScoredTable, protected_groups: dict[str, pd.Categorical]) -> dict[str, FairnessResults]:
    """Return the results by outcome. `protected_groups` is the result of `parse_protected_groups`."""
    schema = scored.schema
    blank_rates = scored.rates
    if protected_groups and schema.texts:
        blank_rates = scored.predict_rates(overrides=dict.fromkeys(schema.texts, ""))
    proxies, sensitive_terms = _search_terms(scored, protected_groups, blank_rates)
    results = {}
    for outcome in schema.outcomes:
        targets = schema.targets if schema.label else [outcome]
        fairness = None
        if protected_groups:
            tables = [
                pair
                for target in targets
                for pair in iter_group_tables(scored, schema.targets.index(target), protected_groups, blank_rates)
            ]
            fairness = Fairness(
                attributes=list(protected_groups),
                groups=_concatenate_tables([groups for groups, _ in tables], GROUP_COLUMNS),
                gaps=_concatenate_tables([gaps for _, gaps in tables], GAP_COLUMNS),
                proxies=proxies[proxies["target"].isin(targets)].reset_index(drop=True),
            )
        results[outcome] = FairnessResults(
            fairness, sensitive_terms[sensitive_terms["target"].isin(targets)].reset_index(drop=True)
        )
    return results


def _concatenate_tables(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)


def _search_terms(
    scored: ScoredTable, protected_groups: dict[str, pd.Categorical], blank_rates: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tables of the proxies and of the sensitive terms, for all targets."""
    character_count = sum(sum(map(len, scored.columns[text])) for text in scored.schema.texts)
    sample_size = max(len(scored) * _SAMPLE_CHARACTERS // (character_count + 1), _MIN_SAMPLE_ROWS)
    row_indices = np.sort(create_generator("fairness").permutation(len(scored))[:sample_size])
    sample = scored.take_inputs(row_indices)
    sample_groups = {attribute: groups[row_indices] for attribute, groups in protected_groups.items()}
    text_effects = sample.rates - blank_rates[row_indices]
    if not scored.schema.label:
        text_effects = sample.compute_eta(sample.rates) - sample.compute_eta(blank_rates[row_indices])
        # A probability that rounds to 1 has an infinite η.
        text_effects = np.nan_to_num(text_effects, posinf=0, neginf=0)
    proxy_records: list[dict[str, Any]] = []
    sensitive_records: list[dict[str, Any]] = []
    for text in scored.schema.texts:
        corpus = Corpus(sample, text)
        if any(map(corpus.is_used_for, scored.schema.targets)) and corpus.terms.names:
            proxy_records += iter_proxy_records(corpus, sample_groups, text_effects)
            sensitive_records += iter_sensitive_records(corpus)
    return pd.DataFrame(proxy_records, columns=PROXY_COLUMNS), pd.DataFrame(
        sensitive_records, columns=SENSITIVE_COLUMNS
    )
