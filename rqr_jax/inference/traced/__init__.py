"""`rqr.sample_model`: any NumPyro model that calls `rqr.factor`."""
