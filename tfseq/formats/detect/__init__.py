"""This package holds every guess at how a table or a file of tokens is laid out."""
