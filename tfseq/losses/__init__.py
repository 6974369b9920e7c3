"""What a network is trained on: a class for each loss, and their sum."""
