"""The back end `openai`: a model behind an OpenAI-compatible server."""
