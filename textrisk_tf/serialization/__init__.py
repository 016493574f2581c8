"""Model files, and the hashes, profiles and remarks that go with a model's metadata."""
