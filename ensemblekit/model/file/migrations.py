"""The one place where an older model file becomes a current one.

A step takes one object's class name and fields, as its format had them, and changes them to the next's.
The objects inside it are already current.
"""

import math
from contextlib import suppress
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.errors import SpecError
from ensemblekit.parts.combiner import Combiner
from ensemblekit.parts.learner import TakesLoss
from ensemblekit.parts.outputs import Outputs
from ensemblekit.spec.plain import files_in, found_in
from ensemblekit.table.targets import target_of

VERSION = 2
Fields = dict[str, Any]


def migrated(version: int, name: str, fields: Fields) -> tuple[str, Fields]:
    """Return an object's class name and fields in the current format."""
    for step in _STEPS[version - 1 :]:
        name = step(name, fields)
    return name, fields


def _from_1(name: str, fields: Fields) -> str:
    match name.partition("."):
        case "ensemblekit", _, "ClassBalance":
            _rename(fields, tilt="sampling_prior", favour="decision_weights")
        case "ensemblekit", _, "Filler":
            _rename(fields, gappy="incomplete")
            return "ensemblekit.Imputer"
        case "ensemblekit", _, "Schema":
            column, is_needed = fields.pop("exposure"), fields.pop("needs_exposure")
            fields["inputs"] = {"exposure": column} if is_needed else {}
        case "ensemblekit", _, "TrainedModel":
            fields["description"] = _description_in_1(fields, _least(fields, "never_negative"))
        case "ensemblekit_plugins", _, "Selected" | "Sieve":
            _rename(fields, figures="measured")
        case "ensemblekit_plugins", _, "Pooled":
            fields["least"] = _least(fields, "of_rates")
        case "ensemblekit_plugins", _, "Reused":
            fields["least"] = _least(fields, "never_negative")
    return name


def _rename(fields: Fields, **names: str) -> None:
    fields |= {new: fields.pop(old) for old, new in names.items() if old in fields}


def _least(fields: Fields, flag: str) -> float:
    return 0.0 if fields.pop(flag, False) else -math.inf


def _description_in_1(fields: Fields, least: float) -> Outputs:
    """Describe a model that was fitted when a stack ignored its members' loss, and no pairing was refused."""
    schema, learner = fields["schema"], fields["spec"].model
    target = target_of(schema.kind, np.zeros(0), schema.labels)
    outputs = attrs.evolve(Outputs.of(target), positive=1 if len(schema.labels) == 2 else None)
    combiners = found_in(learner, Combiner)
    if not files_in(learner):  # loading opens no other file
        with suppress(SpecError):
            own = learner.describe(outputs)
            has_top = any(isinstance(each, TakesLoss) for each in combiners)
            outputs = attrs.evolve(outputs, extras=own.extras, decision=own.decision) if has_top else own
    return attrs.evolve(
        outputs,
        least=least,
        rates="exposure" in schema.inputs and not schema.labels,
        probabilities=learner.abilities(schema.kind).probabilities,
    )


_STEPS = (_from_1,)
