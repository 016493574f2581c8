name: Serving
on: [push, pull_request]
permissions:
  contents: read
jobs:
  real-server:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install ".[test]"
      # The tests build serving/Dockerfile, and run that image with its own entry point and user.
      - run: python -m pytest tests/export
        env:
          # Fail rather than fall back to the stand-in.
          TEXTRISK_REAL_SERVER: "1"
