"""cumatrix: a reproducible test matrix for the GPU Python stack."""

__version__ = "0.1.0"
