"""One file for each kind of tokenizer that pretrained models come with."""
