"""Where each call goes: straight to its provider, or through the gateway."""
