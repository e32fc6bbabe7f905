"""The model file: a zip of a JSON manifest and `.npy` arrays, with no pickle."""

from ensemblekit.model.file.archive import load, save

__all__ = ["load", "save"]
