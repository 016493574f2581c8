"""Run each as `python -m benchmarks.NAME` from the checkout, with TEXTRISK_DATA set."""
