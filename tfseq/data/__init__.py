"""Data sources: from files to cached ids to batches."""
