"""The hook through which `serialization.legacy` upgrades stored configs, so that no other module imports it."""

from collections.abc import Callable
from typing import Any

Config = dict[str, Any]
# Maps a stored config to the class that reads it and the config to construct that class from.
Migration = Callable[[Config], tuple[Any, Config]]

_MIGRATIONS: dict[type, Migration] = {}


def register_migration(current_class: type) -> Callable[[Migration], Migration]:
    """Return a decorator that registers the migration for the stored configs of `current_class`."""

    def register(migration: Migration) -> Migration:
        _MIGRATIONS[current_class] = migration
        return migration

    return register


def migrate_config(current_class: type, config: Config) -> tuple[Any, Config]:
    """Return the class that reads a stored `config` of `current_class`, and the config in the current format."""
    migration = _MIGRATIONS.get(current_class)
    return migration(config) if migration else (current_class, config)
