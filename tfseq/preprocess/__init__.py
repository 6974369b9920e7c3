"""Turns raw inputs into tensors, with the same ops in training, prediction and exports."""
