"""The back end `vllm`."""
