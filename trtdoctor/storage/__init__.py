"""Lists folders and reads ranges of files. Nothing above this layer touches a file system to read an engine."""
