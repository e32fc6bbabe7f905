"""Specs: what to train, written as YAML, as a dict or as parts."""

from ensemblekit.spec.sources import as_spec, bundled_specs
from ensemblekit.spec.spec import Spec

__all__ = ["Spec", "as_spec", "bundled_specs"]
