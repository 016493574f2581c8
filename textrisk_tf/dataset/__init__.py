"""The training data, its splits and the cached features that all learners share."""
