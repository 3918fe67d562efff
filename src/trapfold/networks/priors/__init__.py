"""The maps that stand for f and g: closed-form penalties, and learned image priors."""
