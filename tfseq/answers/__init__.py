"""How each task answers its inputs, given its signatures. Nothing here needs TensorFlow."""
