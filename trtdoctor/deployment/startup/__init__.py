"""Follows a container from its entrypoint to the servers that it starts."""
