"""This package turns files into records. Nothing here knows ids or TensorFlow.

`base.py` explains how a file finds its format, and `readers/` has one file for each format.
"""
