"""Notes which of a library's public functions and methods the tests themselves have called."""

import functools
import inspect
import sys
from pathlib import Path

TESTS = Path(__file__).parent


class Surface:
    def __init__(self):
        self.names = set()
        self.called = set()

    def watch_module(self, module, *, leaving):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value):
                self._watch(module, name, name)
            elif inspect.isclass(value) and not getattr(value, "_is_protocol", False):
                for method in set(_public_methods(value, module.__name__.partition(".")[0])) - leaving:
                    self._watch_method(value, method)

    def _watch_method(self, cls, name):
        overriding = [subclass for subclass in cls.__subclasses__() if name in vars(subclass)]
        for owner in [cls, *overriding]:
            self._watch(owner, name, f"{cls.__name__}.{name}")

    def _watch(self, owner, name, label):
        original = inspect.getattr_static(owner, name)
        self.names.add(label)
        setattr(owner, name, _Watched(original, functools.partial(self.called.add, label)))


def _public_methods(cls, package):
    """Those that the package itself defines."""
    for name, value in inspect.getmembers(cls, inspect.isroutine):
        if not name.startswith("_") and (getattr(value, "__module__", None) or "").startswith(package):
            yield name


class _Watched:
    """Stands in for a function, or for any kind of method."""

    def __init__(self, original, note):
        self._original = original
        self._note = note

    def __get__(self, instance, owner):
        return _Watched(self._original.__get__(instance, owner), self._note)

    def __call__(self, *args, **options):
        if Path(sys._getframe(1).f_code.co_filename).parent == TESTS:
            self._note()
        return self._original(*args, **options)
