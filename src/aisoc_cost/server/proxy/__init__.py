"""The metering proxy, in plain ASGI: record the call, send it, pass the reply on, settle it."""
