"""The LiteLLM gateway: installing it, configuring it and keeping it running."""
