"""What to run: the settings of a run, and the suites that fix them."""
