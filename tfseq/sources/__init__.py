"""The `class` of a data dict: each joins a format, vocabularies and a way to batch."""
