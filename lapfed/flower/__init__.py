"""Parts for a user's own Flower app, and the plug-in that runs Flower's strategies in lapfed.

Names are imported on first use: every experiment loads this package, and few need Flower.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
