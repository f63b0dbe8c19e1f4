"""The careful judge: small heads on a frozen chat model."""
