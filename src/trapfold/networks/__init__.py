"""Model base classes, and the parts that networks share."""
