"""The back end `transformers`, which runs the model in this process."""
