"""Names the modules that are slow to load. Each is imported on first use, so `inv --list` loads none."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tasklib import stages as stages
    from tasklib import workflows as workflows
    from tasklib.config import stack as stack
    from tasklib.deploy import session as session
    from tasklib.report import answers as answers
    from tasklib.report import ci as ci
    from tasklib.report import many as many
    from tasklib.stages import inventory as inventory
    from tasklib.stages import scope as scope
    from tasklib.workflows import sandboxes as sandboxes
else:
    PACKAGES = {
        **dict.fromkeys(("stages", "workflows"), "tasklib"),
        "session": "tasklib.deploy",
        **dict.fromkeys(("answers", "ci", "many"), "tasklib.report"),
        **dict.fromkeys(("inventory", "scope"), "tasklib.stages"),
        "stack": "tasklib.config",
        "sandboxes": "tasklib.workflows",
    }

    def __getattr__(name: str) -> object:
        if name not in PACKAGES:
            raise AttributeError(name)
        return import_module(f"{PACKAGES[name]}.{name}")
