"""Training, evaluation and export, from files to files."""
