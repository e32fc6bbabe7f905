"""A cached property with no lock. Python 3.11's has one per class, which a fork can inherit while held."""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """The standard one, without the lock that a fork can inherit in Python 3.11."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
