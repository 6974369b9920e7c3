"""The vocabularies in plain Python, for exports that run without TensorFlow.

Each file gives exactly the results of its namesake in tfseq/vocab/, and holds the constants and
rules that the two forms share.
"""
