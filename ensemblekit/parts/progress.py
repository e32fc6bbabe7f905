"""What a callback is told."""

from collections.abc import Callable
from typing import Any

import attrs

from ensemblekit.base.arrays import Floats


@attrs.frozen(eq=False)
class Progress:
    """What a callback sees after each round. It stops the fit by returning True, or a reason."""

    round: int  # rounds done
    rounds: int  # the most that there will be
    notes: dict[str, float]  # this round's row of the history
    model: Callable[[], Any]  # builds the model so far
    validation: Floats | None = None  # its outputs for the validation rows
    # Builds the model to keep. That is `model`, unless these rounds are catching up with an earlier fit's.
    best: Callable[[], Any] = attrs.Factory(lambda self: self.model, takes_self=True)

    def with_models(self, change: Callable[[Any], Any]) -> "Progress":
        """Return the same, with `change` applied to the models that it builds."""
        return attrs.evolve(self, model=lambda: change(self.model()), best=lambda: change(self.best()))


Callback = Callable[[Progress], bool | str | None]
