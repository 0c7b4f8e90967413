"""The server process: every door on one port, and the order in which its parts start and stop."""
