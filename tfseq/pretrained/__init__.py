"""Reads a pretrained model as network entries, weights and a vocabulary."""
