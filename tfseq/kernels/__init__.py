"""The fused recurrence of the built-in cells, with a portable and a native back end."""
