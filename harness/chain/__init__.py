"""The stages that turn a base model into a defended target."""
