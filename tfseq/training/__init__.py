"""The one train loop, which knows no task."""
