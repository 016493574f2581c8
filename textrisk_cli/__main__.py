"""The entry point of `python -m textrisk_cli`."""

from textrisk_cli.main import main

raise SystemExit(main())
