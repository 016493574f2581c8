"""The `textrisk` command. It is a package of its own so that `--help` does not wait for TensorFlow."""
