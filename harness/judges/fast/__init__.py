"""The fast judge: a small encoder, tuned."""
