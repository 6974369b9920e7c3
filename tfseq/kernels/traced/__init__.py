"""Runs a step function that the kernels do not know, such as a user's cell, in a fast loop.

1. `reading.py` traces the step, and restates its graph as a `Program` (`program.py`) of a few
   operations on rows. What is the same at every step stays outside the loop (`replay.py`).
2. `scan.py` also forms the products that need no state before the loop, for all steps at once.
3. `derivatives.py` derives the program of the backward pass. That leaves the gradient of each
   matrix to one large product after the loop.
4. A `Runner` repeats a program over time: in the C kernel, or in TensorFlow's ops and under XLA.

A step that no program can express keeps its ordinary `tf.while_loop`.
"""
