"""Trains and measures the judges `fast` and `careful`. `python scripts/train_two_tier.py` runs it."""
