"""Export tree ensembles to ONNX."""

from ensemblekit.exporting.onnx.document import export

__all__ = ["export"]
