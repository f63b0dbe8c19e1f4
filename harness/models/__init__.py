"""A model as plugins see it: a back end behind the cache."""
