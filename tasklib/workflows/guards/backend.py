"""In the wrong backend a stack looks new, and Pulumi would deploy all of it a second time."""

from tasklib.errors import AccessError
from tasklib.workflows.pulumi_secrets import OPEN_SALT
from tasklib.workflows.session import Session


def doubt_about_backend(session: Session) -> AccessError | None:
    """For a protected stack that the backend lacks, though its stack file shows that it has been created."""
    target = session.target
    if not target.stack.protected or target.sandbox or session.exists:
        return None
    file = session.stack_file
    is_its_own = file.path.exists() and file.settings.get("encryptionsalt") != OPEN_SALT
    if not (is_its_own and file.settings.keys() & {"encryptionsalt", "encryptedkey"}):
        return None
    return AccessError(
        f"{target.backend.label} does not have {target.name}, yet {file.path.name} shows that it was created "
        "somewhere. If that was in another backend, an update here deploys everything a second time.",
        "Check PULUMI_BACKEND_URL and `pulumi login`, and name the right one as `backend:` in stacks.yaml.",
    )
