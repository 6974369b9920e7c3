"""Writes a fine-tuned model back into the files of `transformers`."""
