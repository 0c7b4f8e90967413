"""What the proxy, the API and the console share: the running parts, keys, and request bodies."""
