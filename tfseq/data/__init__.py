"""From arrays to batches. Nothing here knows a format or a vocabulary."""
