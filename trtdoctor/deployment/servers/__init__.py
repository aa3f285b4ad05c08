"""Each server's command line and environment, read into one `Server`."""
