"""Measure how often an LLM endpoint answers identical requests differently.

The names are listed in `__init__.pyi`. Each is imported on first use, so that `askagain --help` and
the pytest plugin start quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
