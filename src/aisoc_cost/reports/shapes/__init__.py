"""The JSON in which the API, the console and the command line give figures."""
