"""From a Python file and overrides to checked settings."""
