"""BAI: find the hidden environments in a training set, then train a model that holds in all."""
