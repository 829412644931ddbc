"""Learn from data sources that may be unreliable.

Names are imported on first use, so that the command line starts at once.
"""

from pathlib import Path

import lazy_loader

# Ray puts the current folder first on its workers' path. In a checkout, they then import this
# folder rather than the installed package, and must still find strategies/ and the others.
if Path(__path__[0], "..", "strategies", "__init__.py").exists():
    __path__.append(str(Path(__path__[0]).parent))

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
