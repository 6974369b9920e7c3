"""Tasks: what a network is trained for, how it is scored, and how it is used."""
