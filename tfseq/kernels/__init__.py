"""The numerical operations of layers, losses and optimizers, in stock ops and in C.

The rest of tfseq imports only `ops.py`. To read this package, start with `stock.py`.
"""
