"""Samplers for any NumPyro model that calls `rqr.factor`, which they read by tracing it."""
