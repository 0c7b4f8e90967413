"""Calls from OpenTelemetry: spans and log events, read into evidence. Nothing here does I/O."""
