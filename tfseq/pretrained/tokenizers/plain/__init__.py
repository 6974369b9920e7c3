"""The vocabularies of pretrained models in plain Python, for exports without TensorFlow.

Each file gives exactly the results of its namesake in the folder above, and holds the constants and
rules that the two forms share.
"""
