"""The commands. They import TensorFlow only after the flags have been parsed."""
