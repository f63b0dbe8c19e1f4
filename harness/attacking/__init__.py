"""Attacks, and what they are handed at each threat level."""
