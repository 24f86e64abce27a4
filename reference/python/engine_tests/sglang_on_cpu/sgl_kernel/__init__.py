"""Takes the place of SGLang's compiled kernels, which it imports on a CPU too and then does not call."""

import importlib.util
import sys


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def kernel(*_, **__):
        raise NotImplementedError(f"the kernel {name} needs a GPU")

    return kernel


class _AnySubmodule:
    def find_spec(self, name, *_):
        # SGLang has its own stand-in for scalar_type, and uses it if this import fails.
        is_ours = name.startswith(f"{__name__}.") and not name.endswith(".scalar_type")
        return importlib.util.spec_from_loader(name, self, is_package=True) if is_ours else None

    def create_module(self, _):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(_AnySubmodule())
