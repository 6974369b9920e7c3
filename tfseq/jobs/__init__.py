"""Training, evaluation and export, as the commands and the Python API both run them."""
