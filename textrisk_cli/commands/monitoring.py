"""The command that monitors a deployed model."""

from argparse import Namespace

from textrisk_cli.commands.paths import get_read_options
from textrisk_tf import load, monitoring

_FLAGGED_EXIT_STATUS = 3


def run_monitor(options: Namespace) -> int:
    """Print the monitoring results. Return exit status 3 if anything is flagged, and otherwise 0."""
    model = load(options.model)
    previous_model = load(options.against) if options.against else None
    result = monitoring.monitor(
        model, options.data, previous_model, options.time, get_read_options(options), options.max_dislocation
    )
    print(result.to_json() if options.json else result)
    return _FLAGGED_EXIT_STATUS if result.flagged else 0
