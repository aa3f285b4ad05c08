"""One module for each way to start a container."""
