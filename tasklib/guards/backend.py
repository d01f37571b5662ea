"""In the wrong backend a stack looks new. Pulumi would deploy it again, and give its file another key."""

from collections.abc import Iterator

from tasklib.errors import AGAIN, first_few
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.pulumi.stack_file import KUBECONFIG_KEY, is_from_service, qualify, spell_key
from tasklib.releases.config import holds_secret
from tasklib.secrets import PASSPHRASE
from tasklib.stack.credentials import OPEN_SALT

CHECK_THE_BACKEND = (
    "Check PULUMI_BACKEND_URL and `pulumi login`, and name the right one as `backend:` in stacks.yaml."
)
#: These are the types of secrets provider that state records, in words.
PROVIDERS = {"service": "Pulumi Cloud", "passphrase": "a passphrase", "cloud": "a key service"}


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses a stack file whose secrets, key or ESC imports do not fit the backend."""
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
    """Objects if state and the stack file differ in their secrets provider. Pulumi always changes both."""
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
    """Objects to a protected stack that its file shows to exist, but that the backend lacks.

    A backend that was rebuilt looks the same, so this only warns where the cluster's record can tell.
    """
    target, file = facts.target, facts.file
    if not target.stack.protected or target.sandbox or facts.state.exists or file.key_id == OPEN_SALT:
        return None
    if not (file.key_id or KUBECONFIG_KEY in file.config):
        return None
    return Objection(
        f"{target.backend.label} does not have {target.name}, yet {file.path.name} shows that it was "
        "created somewhere. If that was in another backend, an update here deploys everything a second time.",
        CHECK_THE_BACKEND,
        stops="no run" if target.stack.cluster and target.stack.releases else "a run that writes",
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


def check_name(facts: Facts) -> Iterator[Objection]:
    """Refuses to deploy a project a second time because `name:` in Pulumi.yaml has changed."""
    target = facts.target
    if facts.state.resources or not (former := facts.revisions.find_former_name(facts.file)):
        return
    stack, project, url = target.stack, target.project, target.backend.absolute_url
    box = target.sandbox
    program = str(box.pulumi_bin / "pulumi") if box and box.pulumi_bin else "pulumi"
    variables = [f"PULUMI_BACKEND_URL={url}"] if url else []
    if facts.file.key_id == OPEN_SALT:
        variables.append(f"{PASSPHRASE}=")
    pulumi = ["env", *variables, program] if variables else [program]
    commands = [[*pulumi, "stack", "rename", "--cwd", str(project.directory), "--stack", former, target.name]]
    if facts.state.exists:
        commands.insert(0, stack.argv("pulumi.run", "--", "stack", "rm", "--yes", "--preserve-config"))
    yield Objection(
        f"This project is deployed as {former}, but {project.file.name} now names it {project.name}. "
        "An update would deploy a second copy beside the first.",
        f"Put the name back, or rename the stack and give the keys in {facts.file.path.name} the new prefix. "
        f"With the old name back, this renames it too: `{stack.command('pulumi.run')} -- stack rename "
        f"{target.name}`.",
        commands=[*commands, [AGAIN]],
    )


def check_file(facts: Facts) -> Iterator[Objection]:
    """Refuses to deploy without the stack file, which had the stack's config."""
    is_missing = not (facts.file.path.exists() or facts.file.config or facts.file.is_copy)
    if not (is_missing and facts.intent.runs_program and facts.state.resources):
        return
    running = facts.revisions.find_running()
    if running is None or running.stamp.is_bare:
        return
    project = facts.target.project
    defaults = {qualify(key, project.name): value for key, value in project.config.items()}
    lost = [
        spell_key((key,), project.name)
        for key, value in running.config.items()
        # A rollback brings its own plain config, but takes its secrets from the file.
        if key != KUBECONFIG_KEY and (holds_secret(value) or not facts.intent.rolls_back)
        if key not in facts.config or (key in defaults and value != facts.config[key] == defaults[key])
    ]
    if lost:
        yield Objection(
            f"{facts.file.path.name} is missing, but {facts.target.name} was deployed with config: "
            f"{first_few(lost)}. The program's defaults would take its place.",
            "Get that file from git, or from whoever deployed last. This makes it again from the last "
            f"update: {facts.target.stack.command('pulumi.run')} -- config refresh",
        )


GUARD = Guard("backend", check, "place", needs_cluster=False)
RECORD = Guard("backend", check_record, "place")
NAME = Guard("backend", check_name, "place", needs_cluster=False)
FILE = Guard("config", check_file, needs_cluster=False)
