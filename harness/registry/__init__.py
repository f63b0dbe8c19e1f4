"""How plugins are named, found, and sent to another machine."""
