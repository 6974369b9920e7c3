"""The runtime of a light export. It needs LiteRT and NumPy, and no TensorFlow.

Each export has a copy of it, which pip installs as `tfseq_lite`.
"""

from tfseq.lite.model import Model, load

__all__ = ["Model", "load"]
