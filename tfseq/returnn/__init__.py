"""All that exists only so that RETURNN's configs and checkpoints work as they are."""
