"""One trainer for every task, with its losses, optimiser and data."""
