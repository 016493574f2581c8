"""TensorFlow functions on strings, dates and ragged tensors, built from ops that TF-Serving supports."""
