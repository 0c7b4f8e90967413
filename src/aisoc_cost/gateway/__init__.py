"""The LiteLLM gateway: installing it, configuring it, keeping it running, and asking what it serves."""
