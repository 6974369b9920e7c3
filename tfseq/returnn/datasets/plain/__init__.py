"""The vocabulary of RETURNN's language models in plain Python, for exports without TensorFlow."""
