"""The n-gram component: a ridge GLM on the words and phrases of each text."""
