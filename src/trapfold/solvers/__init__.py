"""Users' own problems: the classical solver, the learned one, and what both accept."""
