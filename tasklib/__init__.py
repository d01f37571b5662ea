"""Invoke tasks that deploy Pulumi stacks to Kubernetes. In tasks.py: `from tasklib import ns`."""

TYPE_CHECKING = False  # importing `typing` for this would slow every credential callback
if TYPE_CHECKING:
    from tasklib.tasks import ns

__all__ = ["ns"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the credential callback never imports Invoke.
    if name == "ns":
        from tasklib.tasks import ns

        return ns
    raise AttributeError(f"module 'tasklib' has no attribute {name!r}")
