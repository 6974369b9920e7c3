"""This package turns arrays into batches. Nothing here knows a format or a vocabulary."""
