"""Every Python under `dynamo-retry run` starts here, whatever its version and its packages.

Nothing is loaded until the program makes a botocore session or imports dynamo_retry itself. So its own order of imports
holds (gevent must patch first), and a Python that never calls AWS pays nothing.
"""

import os
import sys
from typing import Any


def _warn(error: Exception) -> None:
    print(f"dynamo-retry: {sys.executable} runs without the plugin: {error}", file=sys.stderr)


def _wait_for_a_session(botocore: Any) -> None:
    failed = False

    def load(session: Any) -> None:
        nonlocal failed
        try:
            if not failed:
                __import__("dynamo_retry")
        except Exception as error:
            failed = True
            _warn(error)

    if hasattr(botocore, "register_initializer"):
        botocore.register_initializer(load)
    else:
        _warn(ImportError("its botocore is too old"))


def _register(dynamo_retry: Any) -> None:
    """Before the program can, so that its own register() replaces this one."""
    try:
        from dynamo_retry.cli import ledger

        ledger.attach()
        dynamo_retry.register()
    except Exception as error:
        _warn(error)


_after_import = {"botocore": _wait_for_a_session, "dynamo_retry": _register}


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if module.__name__ in _after_import:
            _after_import.pop(module.__name__)(module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in _after_import:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]
    sys.meta_path.insert(0, _Finder())
    for name in [name for name in _after_import if name in sys.modules]:  # a .pth file came first
        _after_import.pop(name)(sys.modules[name])

    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this file hides
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = ours


if __name__ == "sitecustomize":  # not when a tool imports every module of the package
    _start()
