"""Certified solvers, cross-checks and property tests for multi-task models.

The public names are listed in `__init__.pyi`, where editors and type checkers see them. Each loads its module
on first use, so importing the package costs almost nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
