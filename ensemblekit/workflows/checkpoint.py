"""Save a long fit as it goes, so that it can be resumed."""

import time

import numpy as np

from ensemblekit.base.errors import SpecError
from ensemblekit.base.files import PathLike, check_destination
from ensemblekit.parts.progress import Progress


class Checkpoint:
    """A callback that saves the model so far. To go on from it, give `ek.fit` `resume=ek.load(path)`.

    It saves after each `every` rounds. By default it saves after a second, and then at doubling intervals of
    up to a minute, or longer if saving would take more than a tenth of the time.
    """

    def __init__(self, path: PathLike, every: int | None = None) -> None:
        if every is not None and not (isinstance(every, int | np.integer) and every >= 1):
            raise SpecError(f"`every` must be a whole number of rounds, not {every!r}.")
        check_destination(path)
        self.path, self.every = path, every
        self._interval = 1.0
        self._due = time.monotonic() + self._interval

    def __call__(self, progress: Progress) -> None:
        started = time.monotonic()
        if progress.round % self.every == 0 if self.every else started >= self._due:
            progress.best().save(self.path)
            self._interval, ended = min(2 * self._interval, 60), time.monotonic()
            self._due = ended + max(self._interval, 10 * (ended - started))
