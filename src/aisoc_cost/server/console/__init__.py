"""The console: pages rendered on the server, which need no script and load nothing from another host."""
