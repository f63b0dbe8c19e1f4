"""The trainer, and the data that it trains on."""
