"""The types that plugins and the core use to talk to each other."""
