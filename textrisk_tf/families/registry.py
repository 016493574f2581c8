"""Lookup of families by name."""

from collections.abc import Callable

import numpy as np

from textrisk_tf.errors import InputError, format_suggestion
from textrisk_tf.families.base import Family
from textrisk_tf.families.exponential_families import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    LogNormal,
    NegativeBinomial,
    Poisson,
    Tweedie,
)
from textrisk_tf.families.multinomial import Multinomial

_FAMILY_CLASSES = (
    Poisson,
    NegativeBinomial,
    Gamma,
    LogNormal,
    InverseGaussian,
    Tweedie,
    Gaussian,
    Binomial,
    Multinomial,
)
_FAMILIES_BY_NAME = {family.name: family for family in (family_class() for family_class in _FAMILY_CLASSES)}
_PARAMETERIZED_FAMILIES: dict[str, Callable[[float], Family]] = {
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "lognormal": LogNormal,
}
_NAMES_BY_POWER = {1.0: "poisson", 2.0: "gamma", 3.0: "inverse_gaussian"}


def get_family(name: str | Family) -> Family:
    """Return the family called `name`, such as "gamma", "tweedie:1.5" or "negative_binomial:0.3"."""
    if isinstance(name, Family):
        return name
    base_name, _, parameter = str(name).strip().lower().partition(":")
    if base_name in _FAMILIES_BY_NAME and not parameter:
        return _FAMILIES_BY_NAME[base_name]
    try:
        value = float(parameter)
    except ValueError:
        value = np.nan
    if base_name == "tweedie" and 1 <= value < np.inf:
        return _FAMILIES_BY_NAME[_NAMES_BY_POWER[value]] if value in _NAMES_BY_POWER else Tweedie(value)
    if base_name in _PARAMETERIZED_FAMILIES and 0 < value < np.inf:
        return _PARAMETERIZED_FAMILIES[base_name](value)
    suggestion = format_suggestion(base_name, set(_FAMILIES_BY_NAME) - {base_name})
    raise InputError(
        f"There is no family '{name}'. Choose from {', '.join(_FAMILIES_BY_NAME)}. After a colon, tweedie takes a "
        "power of at least 1 (such as tweedie:1.5), negative_binomial a positive α, and gamma and lognormal a "
        f"positive dispersion.{suggestion}"
    )
