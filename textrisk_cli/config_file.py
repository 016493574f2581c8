"""Reading and writing a command's arguments as TOML. A key is an argument's name without the leading dashes."""

import difflib
import json
import tomllib
from argparse import Action, ArgumentTypeError, Namespace
from collections.abc import Iterable, Mapping
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

# They concern the invocation, and not the command's result.
_EXCLUDED_KEYS = ("help", "config", "save-config")
# By an argument's `type`: the TOML types that it accepts, and their description.
_ACCEPTED_TYPES: dict[Any, tuple[tuple[type, ...], str]] = {
    None: ((str, date), "a string in quotes"),
    int: ((int,), "an integer"),
    float: ((int, float), "a number"),
}
_CUSTOM_ACCEPTED_TYPES = ((str, int, float), "a number or a string")


class ConfigError(ValueError):
    """A configuration file cannot be read, or has an unknown key or an invalid value."""


def index_actions(actions: Iterable[Action]) -> dict[str, Action]:
    """Return the actions that a configuration file can set, by key."""
    names = {(action.option_strings or [action.dest])[-1]: action for action in actions}
    actions_by_key = {name.lstrip("-").replace("_", "-"): action for name, action in names.items()}
    return {key: action for key, action in actions_by_key.items() if key not in _EXCLUDED_KEYS}


def read_config(path: str, actions: Mapping[str, Action]) -> dict[Action, Any]:
    """Return the value of each action that the file sets, as argparse would store it. Raise `ConfigError`."""
    try:
        document = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigError(error.strerror) from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise ConfigError(f"not valid TOML in UTF-8: {error}") from error

    values = {}
    for key, value in document.items():
        if isinstance(value, dict):
            raise ConfigError(f"{key!r} is a table. Put the keys at the top level, without a [section] header.")
        action = actions.get(key.replace("_", "-"))
        if action is None:
            closest_keys = difflib.get_close_matches(key, actions, n=1)
            hint = f"Did you mean '{closest_keys[0]}'?" if closest_keys else f"The keys are {', '.join(actions)}."
            raise ConfigError(f"unknown key {key!r}. {hint}")
        if action in values:
            raise ConfigError(f"{key!r} is given twice, with hyphens and with underscores.")
        try:
            values[action] = _parse_value(value, action)
        except ArgumentTypeError as error:
            raise ConfigError(f"invalid value for {key!r}: {error}") from error
    # An empty array does not satisfy a required argument, and a flag that is off keeps its default.
    return {action: value for action, value in values.items() if value is not False and value != []}


def _parse_value(value: Any, action: Action) -> Any:
    if action.nargs == 0:
        _require_type(value, (bool,), "true or false")
        return value
    if action.nargs is None:
        return _parse_scalar(value, action)
    items = value if isinstance(value, list) else [value]
    if action.nargs == "+":
        return [_parse_scalar(item, action) for item in items]
    if not all(isinstance(item, list) and len(item) == action.nargs for item in items):
        raise ArgumentTypeError(f"expected an array of arrays, as in [[{', '.join(action.metavar or ())}]]")
    return [[_parse_scalar(scalar, action) for scalar in item] for item in items]


def _parse_scalar(value: Any, action: Action) -> Any:
    _require_type(value, *_ACCEPTED_TYPES.get(action.type, _CUSTOM_ACCEPTED_TYPES))
    parsed_value = action.type(str(value)) if callable(action.type) else str(value)
    if action.choices and parsed_value not in action.choices:
        raise ArgumentTypeError(f"expected one of {', '.join(action.choices)}, but got {value!r}")
    return parsed_value


def _require_type(value: Any, accepted_types: tuple[type, ...], description: str) -> None:
    # `isinstance` would accept a boolean as an integer.
    if type(value) not in accepted_types:
        raise ArgumentTypeError(f"expected {description}, but got {_format_value(value)}")


def format_config(options: Namespace, actions: Mapping[str, Action]) -> str:
    """Return a TOML document of the `options` that have a value. `read_config` restores them."""
    lines = [f"# Written by textrisk {version('textrisk_tf')}. Paths are relative to the working directory."]
    for key, action in actions.items():
        value = getattr(options, action.dest)
        if value is not None and value is not False and value != []:
            lines.append(f"{key} = {_format_value(value)}")
    return "\n".join(lines) + "\n"


def _format_value(value: Any) -> str:
    # JSON's strings, finite numbers, booleans and arrays are valid TOML, which also requires DEL to be escaped.
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", r"\u007f")
