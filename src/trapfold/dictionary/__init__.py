"""Deep nonlinear dictionary learning. Only `estimators` and `serialisation` need scikit-learn."""
