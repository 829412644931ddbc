"""Estimate label noise and input shift from sums over each source's rows.

`repair` and the audit share this diagnosis, and a plug-in may use it too.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
