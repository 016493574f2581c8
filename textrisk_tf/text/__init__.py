"""Vocabulary learning, word vectors and pretrained backbones."""
