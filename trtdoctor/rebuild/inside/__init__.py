"""Programs that run in a process of their own, most in the Python of the builder. They import nothing of trtdoctor."""
