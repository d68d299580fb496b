"""OpenAI-compatible replicas on Ray Serve. A config file names `brinco.ray:build_app`; see docs/deployment.md."""

from typing import Any

__all__ = ["Args", "build_app"]  # noqa: F822


# On first use, so that the modules that need no Ray can be imported without it.
def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from brinco.ray import app
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}; brinco.ray needs `pip install 'brinco[ray]'`", name=error.name) from error
    return getattr(app, name)
