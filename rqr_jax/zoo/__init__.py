"""NumPyro blocks that add up to the two roots, and the formula models that are made of them.

Each block samples its own sites and gives its share of both roots, shaped (2, rows):

    roots = rqr.zoo.linear("b", X, y=y) + rqr.zoo.smooth("f", x, y=y) + rqr.zoo.groups("u", ids, y=y)
    rqr.factor("rqr", y, *roots, coverage=0.9, rate=rate)

They all take these options:

    y: the responses, to which the default prior is scaled. Rows where it is NaN do not shape the block, so new rows
        can be appended for ``Predictive``. With no ``y``, the prior suits a response of mean 0 and deviation 1.
    on: whether the block moves the "midpoint", the "width" or "both".
    level: whether it brings an overall midpoint and half-width too. One block of a model should.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
