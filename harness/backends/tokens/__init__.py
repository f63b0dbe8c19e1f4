"""What the back ends that work on token ids share."""
