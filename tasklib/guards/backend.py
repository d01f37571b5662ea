"""In the wrong backend a stack looks new. Pulumi would deploy it again, and give its file another key."""

from collections.abc import Iterator

from tasklib.errors import AccessError
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.pulumi.stack_file import KUBECONFIG_KEY, is_from_service
from tasklib.stack.credentials import OPEN_SALT

CHECK_THE_BACKEND = (
    "Check PULUMI_BACKEND_URL and `pulumi login`, and name the right one as `backend:` in stacks.yaml."
)
#: These are the types of secrets provider that state records, in words.
PROVIDERS = {"service": "Pulumi Cloud", "passphrase": "a passphrase", "cloud": "a key service"}


def check(facts: Facts) -> Iterator[Objection]:
    objection = _foreign_imports(facts)
    # A copy from another stage is given secrets that suit the stack, so it proves nothing.
    if not facts.file.is_copy:
        objection = (
            objection or _foreign_secrets(facts) or _other_provider(facts) or _created_elsewhere(facts)
        )
    if objection:
        yield objection


def _foreign_imports(facts: Facts) -> Objection | None:
    backend, file = facts.target.backend, facts.file
    if backend.is_service or not file.settings.get("environment"):
        return None
    return Objection(
        f"{file.path.name} imports from Pulumi ESC, but the backend is {backend.label}.", CHECK_THE_BACKEND
    )


def _foreign_secrets(facts: Facts) -> Objection | None:
    target, file = facts.target, facts.file
    name, label, has_key = file.path.name, target.backend.label, file.key_id or facts.state.encryption
    if any(map(is_from_service, file.ciphertexts)):
        problem = f"{name} holds secrets that Pulumi Cloud encrypted"
        if not target.backend.is_service:
            return Objection(f"{problem}, but the backend is {label}.", CHECK_THE_BACKEND)
        if not facts.state.exists:
            advice = f"Check `org:` too. If the stack was removed, take its secrets out of {name}."
            return Objection(f"{problem}, but {label} has no {target.name}.", f"{CHECK_THE_BACKEND} {advice}")
        if file.key_id:
            return Objection(f"{problem}, but also a key that did not encrypt them.", _take_out_key(facts))
    elif file.ciphertexts and not has_key:
        return Objection(
            f"{name} holds secrets, but neither it nor {label} has their salt or key.",
            f"Restore that from git. {CHECK_THE_BACKEND}",
        )
    return None


def _other_provider(facts: Facts) -> Objection | None:
    """`pulumi stack change-secrets-provider` changes both, so a difference is never on purpose."""
    file, recorded = facts.file, (facts.state.deployment.get("secrets_providers") or {}).get("type")
    in_file = "passphrase" if file.secrets_provider == "passphrase" else "cloud"
    if not file.key_id or recorded not in PROVIDERS or recorded == in_file:
        return None
    return Objection(
        f"The state of {facts.target.name} is encrypted by {PROVIDERS[recorded]}, but {file.path.name} would "
        f"switch it to {PROVIDERS[in_file]}.",
        _take_out_key(facts),
    )


def _take_out_key(facts: Facts) -> str:
    return (
        f"Get the current {facts.file.path.name} from git, or take {' and '.join(facts.file.key)} out of it."
    )


def _created_elsewhere(facts: Facts) -> Objection | None:
    """This only warns, since a backend that was rebuilt looks the same."""
    target, file = facts.target, facts.file
    if not target.stack.protected or target.sandbox or facts.state.exists or file.key_id == OPEN_SALT:
        return None
    if not (file.key_id or KUBECONFIG_KEY in file.config):
        return None
    return Objection(
        f"{target.backend.label} does not have {target.name}, yet {file.path.name} shows that it was "
        "created somewhere. If that was in another backend, an update here deploys everything a second time.",
        CHECK_THE_BACKEND,
        AccessError,
        stops="no run",
    )


def check_record(facts: Facts) -> Iterator[Objection]:
    """Objects if the cluster's record shows that a seemingly new stack came from another backend."""
    if facts.state.resources or not facts.intent.runs_program:
        return
    target, record = facts.target, facts.revisions.find_record()
    if record.last and record.backend != target.backend.identity:
        yield Objection(
            f"{target.backend.label} has nothing of {target.name}, yet the cluster shows that it was "
            f"deployed from {record.backend}, {record.last.describe()}. An update here deploys everything "
            "a second time.",
            CHECK_THE_BACKEND,
        )


GUARD = Guard("backend", check, "place", needs_cluster=False)
RECORD = Guard("backend", check_record, "place")
