"""Each task's signatures on LiteRT. A file here registers one subclass of LitePredictor."""
