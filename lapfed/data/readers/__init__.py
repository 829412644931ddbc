"""Read a user's files and objects, with one module for each kind of format."""
