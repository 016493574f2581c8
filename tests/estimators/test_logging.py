"""`fit` reports through `logging`, and `verbose=True` prints the messages unless the user has a handler."""

import io
import logging
from contextlib import contextmanager

import pytest

from textrisk_tf import GLMRegressor, InputError
from textrisk_tf.logging_config import log_to_stdout

PACKAGE_LOGGER = logging.getLogger("textrisk_tf")


def fit_glm(claims, verbose):
    return GLMRegressor(covariates=["Région"], verbose=verbose).fit(claims[:200], "claims")


@contextmanager
def capture_log(logger, level):
    """Yield the stream of a temporary handler on `logger`, whose level is set to `level`."""
    handler = logging.StreamHandler(io.StringIO())
    original_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        yield handler.stream
    finally:
        logger.setLevel(original_level)
        logger.removeHandler(handler)


@pytest.mark.parametrize("logger_name", ["textrisk_tf", None])
@pytest.mark.parametrize("verbose", [True, False])
def test_configured_handler_receives_the_printed_lines_instead_of_stdout(claims, capsys, logger_name, verbose):
    fit_glm(claims, verbose=True)
    expected = capsys.readouterr().out
    assert expected.startswith("Columns:\n  Région  categorical") and "\nSplit: " in expected

    with capture_log(logging.getLogger(logger_name), logging.INFO) as stream:
        fit_glm(claims, verbose)
    assert expected in stream.getvalue()
    assert capsys.readouterr().out == ""


def test_root_handler_at_warning_level_does_not_suppress_or_duplicate_output(claims, capsys):
    with capture_log(logging.getLogger(), logging.WARNING) as stream:
        fit_glm(claims, verbose=True)
    assert capsys.readouterr().out.count("Columns:") == 1
    assert "Columns:" not in stream.getvalue()


@pytest.mark.parametrize(("verbose", "expected_count"), [(True, 1), (False, 0)])
def test_verbose_applies_inside_an_outer_block(claims, capsys, verbose, expected_count):
    with log_to_stdout():
        fit_glm(claims, verbose)
    assert capsys.readouterr().out.count("Columns:") == expected_count


def test_logger_is_restored_after_an_error(claims):
    with pytest.raises(InputError):
        fit_glm(claims[:0], verbose=True)
    assert (PACKAGE_LOGGER.handlers, PACKAGE_LOGGER.level, PACKAGE_LOGGER.propagate) == ([], logging.NOTSET, True)
