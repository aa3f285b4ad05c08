"""`check --load`: asks the installed runtime, in a process of its own."""
