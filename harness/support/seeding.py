"""Seeds the global random generators for a while."""

import random
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def seeded_generators(seed: int) -> Iterator[None]:
    """Python's and NumPy's. The caller's states are put back afterwards."""
    import numpy

    states = random.getstate(), numpy.random.get_state()
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(states[0])
        numpy.random.set_state(states[1])
