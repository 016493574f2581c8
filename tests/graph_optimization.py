"""A switch for Grappler, which takes half of a graph's first call and barely speeds up the tests' small batches."""

from contextlib import contextmanager
from unittest import mock

import tensorflow as tf

from tests.fast_tracing import enable_fast_tracing

_CONFIG_CLASS = tf.compat.v1.ConfigProto
_OPTION_NAME = "disable_meta_optimizer"


def is_grappler_disabled():
    return tf.config.optimizer.get_experimental_options().get(_OPTION_NAME, False)


def _create_session_config(**fields):
    """A Session ignores the process's optimizer options, so copy the option into its config."""
    config = _CONFIG_CLASS(**fields)
    config.graph_options.rewrite_options.disable_meta_optimizer = is_grappler_disabled()
    return config


def reduce_first_call_cost():
    """Disable Grappler and speed up tracing, in this process but not in its subprocesses."""
    tf.config.optimizer.set_experimental_options({_OPTION_NAME: True})
    mock.patch.object(tf.compat.v1, "ConfigProto", _create_session_config).start()
    enable_fast_tracing()


@contextmanager
def enable_grappler():
    """Use TensorFlow's default options, as users do. A Session that is created in this context keeps them."""
    was_disabled = is_grappler_disabled()
    tf.config.optimizer.set_experimental_options({_OPTION_NAME: False})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({_OPTION_NAME: was_disabled})
