"""File input and output for the commands. This layer does not depend on any model."""
