"""The LADMM iteration, its penalties and its data consistency steps."""
