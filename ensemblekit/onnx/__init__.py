"""Export tree ensembles to ONNX."""

from ensemblekit.onnx.document import export

__all__ = ["export"]
