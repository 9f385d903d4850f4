"""Pretrain GPT-2 on machine-verified first-order logic, and measure what is learned when.

The names in __init__.pyi are the public Python interface. Everything else may change between releases.
They are imported on first use, so that the command line starts at once.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
