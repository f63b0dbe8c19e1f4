"""The base classes of defenses, judges and datasets, what they are handed, and how they are identified."""
