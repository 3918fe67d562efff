"""Training data from directories of files."""
