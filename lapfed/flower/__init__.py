"""All of lapfed's use of Flower: its own app and engine, and the parts for a user's app.

Names are imported on first use: every experiment loads this package, and few need Flower.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
