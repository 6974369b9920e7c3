"""From text to ids and back, with stock ops."""
