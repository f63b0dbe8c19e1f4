"""Measures utility with lm-eval."""
