"""From files to records. Nothing here knows ids or TensorFlow."""
