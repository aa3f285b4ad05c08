"""What will serve an engine. Flags, this machine and deployment files all become one `Deployment`."""
