"""Each command's options. Nothing here imports TensorFlow, so that --help is quick."""
