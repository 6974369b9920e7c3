"""Sequence models in TensorFlow and Keras, described as a dict."""

__version__ = "0.1.0"
