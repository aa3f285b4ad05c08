"""Where the tools run: an installed Python, a new environment, a container, or optimum-cli."""
