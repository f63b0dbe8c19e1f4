"""What runs a model: one module or folder for each back end."""
