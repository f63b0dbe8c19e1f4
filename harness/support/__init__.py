"""Plumbing that every part uses: errors, hashes, the cache and progress."""
