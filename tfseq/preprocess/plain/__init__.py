"""The preprocessors in plain Python, for exports that run without TensorFlow.

`Preprocessor.save_plain` writes a folder, and `load` reads it. Each file here gives exactly the
results of its namesake in tfseq/preprocess/, and holds the constants and rules that the two share.
"""

from tfseq.preprocess.plain.storage import load

__all__ = ["load"]
