"""Optional dependencies."""

from importlib.util import find_spec


def require(*modules: str, extra: str) -> None:
    """Raise an `ImportError` that says what to install if one of these modules is missing.

    Args:
        modules: Names to import.
        extra: The extra of this package that installs them.
    """
    for module in modules:
        if find_spec(module) is None:
            raise ImportError(f'This needs {module}. Install mvfa[{extra}]: in its clone, pip install ".[{extra}]"')
