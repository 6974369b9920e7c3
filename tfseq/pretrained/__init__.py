"""Reads a pretrained model as network entries, weights and a vocabulary.

`model.py` is the way in. It finds the model's family in `families/` and its tokenizer in
`tokenizers/`, whose base classes are in `family.py` and `tokenizer.py`.
"""
