"""Run `textrisk demo` on a fraction of its rows and epochs. CI runs this; it is not collected as a test."""

import sys
from unittest import mock

from textrisk_cli.commands import demo
from textrisk_cli.main import main

if __name__ == "__main__":
    with mock.patch.multiple(demo, _ROW_COUNT=1500, _TEST_ROW_COUNT=500, _MAX_EPOCHS=3):
        sys.exit(main(["demo"]))
