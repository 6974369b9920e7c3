"""The former home of `resolve_kernel`, which jobs/ still imports from here."""

from tfseq.kernels.ops import resolve_kernel

__all__ = ["resolve_kernel"]
