"""The work of the commands that read or extend a run."""
