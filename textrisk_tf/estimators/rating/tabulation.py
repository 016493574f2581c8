"""Assembly of a fitted regressor's rating tables."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from textrisk_tf.errors import DataWarning, InputError
from textrisk_tf.estimators.glm_tables import format_term_labels, get_term_encoders
from textrisk_tf.estimators.rating.additive_model import AdditiveModel, find_nonadditive_components, read_additive_model
from textrisk_tf.estimators.rating.grids import BandGrid, Grid, LevelGrid
from textrisk_tf.estimators.rating.portfolio import Portfolio, read_portfolio
from textrisk_tf.estimators.rating.rules import build_rule_table
from textrisk_tf.estimators.rating.surrogate import Fidelity, fit_surrogate
from textrisk_tf.estimators.rating.table_set import RatingTables
from textrisk_tf.families import Family, get_family
from textrisk_tf.layers import TfidfEncoder
from textrisk_tf.layers.base import Vocabulary
from textrisk_tf.models import RiskModel
from textrisk_tf.models.metadata import require_estimator_card
from textrisk_tf.schema.level_digests import get_digest_functions


def build_rating_tables(model: RiskModel, frame: pd.DataFrame | None) -> RatingTables:
    """Return the tables that `RiskRegressor.rating_tables` describes. `frame` is its `X`."""
    require_estimator_card(model.card, "A rating table")
    schema = model.schema
    families = list(map(get_family, schema.families))
    nonadditive_names = find_nonadditive_components(model)
    if nonadditive_names and frame is None:
        raise InputError(
            f"No table reproduces this model, because it uses the components {nonadditive_names}. For an "
            "approximation, give typical rows, such as the training rows (--data, or X in Python)."
        )
    grids: dict[str, Grid] = {
        column.name: BandGrid(column, model.card["profiles"][column.name]) for column in schema.numeric
    }
    grids |= {column.name: LevelGrid(column) for column in schema.categorical}
    _warn_of_masked_levels(model)
    portfolio = None if frame is None else read_portfolio(model, frame)
    additive = read_additive_model(model, grids)
    fidelity = Fidelity(np.ones(len(families)), np.zeros(len(families)))
    if nonadditive_names and portfolio:
        additive, fidelity = fit_surrogate(model, families, grids, additive, portfolio)

    tables = {}
    contents: list[dict[str, object]] = []
    for name, grid in grids.items():
        volumes = _count_volumes(model, name, grid, portfolio)
        target_effects = zip(additive.covariate_effects[name].T, families, strict=True)
        target_tables = [grid.tabulate(effects, family).assign(**volumes) for effects, family in target_effects]
        tables[name] = _concatenate_targets(schema.targets, target_tables)
        contents.append({"column": name, "type": grid.column.kind if isinstance(grid, BandGrid) else "categorical"})
    for text, encoder in get_term_encoders(model).items():
        target_tables = _tabulate_terms(model, families, text, encoder, additive, portfolio)
        tables[text] = _concatenate_targets(schema.targets, target_tables)
        frequency = "count" if encoder.paper else "1 + log(count)"
        contents.append({"column": text, "type": "text", "frequency": frequency, "is_normalized": encoder.normalised})
    base = _tabulate_base(model, families, additive).assign(is_exact=not nonadditive_names, **fidelity._asdict())
    content_table = pd.DataFrame(contents, columns=["column", "type", "frequency", "is_normalized"])
    return RatingTables(base, tables, content_table, build_rule_table(base, content_table))


def _warn_of_masked_levels(model: RiskModel) -> None:
    for column in model.schema.categorical:
        if get_digest_functions(column.levels):
            warnings.warn(
                f"The table of '{column.name}' lists rare levels under digests, which another rating engine cannot "
                "match. To list their names, refit with --no-mask-personal-data (mask_personal_data=False).",
                DataWarning,
                stacklevel=4,
            )


def _tabulate_base(model: RiskModel, families: Sequence[Family], additive: AdditiveModel) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "target": model.schema.targets,
            "family": [family.name for family in families],
            "link": [family.link.name for family in families],
            "base_rate": [family.link.inverse(eta) for family, eta in zip(families, additive.intercept, strict=True)],
            "intercept": additive.intercept,
            "exposure_column": model.schema.exposure,
            "offset_column": model.schema.offset,
            "min_text_effect": additive.text_range[0],
            "max_text_effect": additive.text_range[1],
        }
    )


def _count_volumes(model: RiskModel, name: str, grid: Grid, portfolio: Portfolio | None) -> dict[str, object]:
    """Return each table row's `rows` in training, or its `rows` and any `exposure` in `portfolio`."""
    if portfolio is None:
        return {"rows": pd.array(np.round(grid.shares * model.card["rows"]), "Int64")}
    row_indices = grid.locate(portfolio.covariates[name])
    volumes: dict[str, object] = {"rows": np.bincount(row_indices, minlength=len(grid.shares))}
    if model.schema.exposure:
        volumes["exposure"] = np.bincount(row_indices, portfolio.exposure, len(grid.shares))
    return volumes


def _tabulate_terms(
    model: RiskModel,
    families: Sequence[Family],
    text: str,
    encoder: TfidfEncoder,
    additive: AdditiveModel,
    portfolio: Portfolio | None,
) -> list[pd.DataFrame]:
    """Return each target's table of words, phrases and subwords. Within a kind, the strongest come first."""
    terms = pd.DataFrame(
        {
            "kind": np.where(encoder.counter.term_lengths == 1, "word", "phrase"),
            "term": pd.array(format_term_labels(model, encoder.get_vocabulary()), str),
            "idf": encoder.idf.numpy(),
        }
    )
    if portfolio:
        has_term = (portfolio.term_values[text] != 0).astype(int)
        terms["rows"] = pd.array(has_term.sum(axis=0), "Int64")
        if model.schema.exposure:
            terms["exposure"] = portfolio.exposure @ has_term
    coefficients = encoder.coefficients.numpy() * additive.ngram_weights + additive.term_adjustments.get(text, 0.0)
    ngrams = model.component("ngrams")
    if ngrams is not None and (layer := ngrams.get_subword_layer(text)) is not None:
        subwords = pd.DataFrame({"kind": "subword", "term": list(Vocabulary(layer.packed_subwords))})
        terms = pd.concat([terms, subwords], ignore_index=True)
        coefficients = np.vstack([coefficients, layer.coefficients.numpy() * additive.ngram_weights])

    kind_ranks = terms["kind"].map({"word": 0, "phrase": 1, "subword": 2}).to_numpy(int)
    tables = []
    for family, target_coefficients in zip(families, coefficients.T, strict=True):
        table = terms.copy()
        table.insert(2, "coefficient", target_coefficients)
        # Under TF-IDF, a term's multiplier depends on the rest of the text.
        table.insert(2, "relativity", np.nan if encoder.normalised else family.as_multiplier(target_coefficients))
        tables.append(table.iloc[np.lexsort([-np.abs(target_coefficients), kind_ranks])])
    return tables


def _concatenate_targets(targets: Sequence[str], tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, keys=targets, names=["target", None]).reset_index("target").reset_index(drop=True)
