"""Each file here is one format of data. `tfseq.formats.base` explains how to add another."""
