"""Single-cell heterogeneity on GPU and CPU: cell states, effects, S3 scores and subtypes.

Start with `run`, which does the whole job, or with `read_cells` and `fit_subpopulations`. Each
name is imported when it is first used, so importing gpuhet is instant.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
