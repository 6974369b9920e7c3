"""From the network dict to a Keras model."""
