"""The NumPyro blocks of `rqr.zoo`."""
