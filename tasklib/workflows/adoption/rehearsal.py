"""A preview under the stack file as it will be: which providers follow $KUBECONFIG, and what would move."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from tasklib.access import kubeconfig
from tasklib.access.identity import Identity
from tasklib.errors import Refused, first_few
from tasklib.events import Note, OutputLine, Step
from tasklib.pulumi.engine import Outcome, run_engine
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.stack_file import KUBECONFIG_KEY, StackFile
from tasklib.pulumi.state import inputs_of, metadata_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, name_of
from tasklib.workflows.guards.legacy import is_missing_path
from tasklib.workflows.guards.objection import raise_objection
from tasklib.workflows.overlay import provider_settings, run_only_values
from tasklib.workflows.session import Session


class Rehearsal:
    def __init__(self, session: Session, file: StackFile, identity: Identity) -> None:
        self._session = session
        self._kubeconfig = session.folder.new_path("kube") / "trial.yaml"
        session.runtime.emit(Step("Previewing, to see what the program would do after the move"))
        kubeconfig.write(self._kubeconfig, identity)
        self._outcome = self._preview(file)
        #: By the URN in state, which an alias makes differ from the program's.
        self._changes = {each.old["urn"]: each for each in self._outcome.log.with_successors() if each.old}
        #: The explicit providers to move, each with the settings that it is to have.
        self.followers: dict[str, dict[str, str]] = {}
        #: The explicit providers whose kubeconfig the program supplies.
        self._independent: list[str] = []
        for provider in session.state.providers:
            if not is_default_provider(provider):
                self._classify(provider)

    def check_completed(self) -> None:
        if not (error := self._outcome.error):
            return
        for line in self._outcome.output:
            self._session.runtime.emit(OutputLine(line))
        message = f"Cannot tell whether the move would replace anything: {error.message}"
        advice = self._likely_cure() or f"{error.hint or 'Mend that first'}."
        raise_objection(self._session, "replace", message, advice, writes=True)

    def check_namespaces(self) -> None:
        displaced = list(self._displaced())
        if not displaced:
            return
        new = self._session.connection.identity.namespace
        old = sorted({str(each.namespace) for each in displaced})
        labels = first_few([each.label for each in displaced])
        advice = self._namespace_advice(old[0])
        if len(old) > 1:
            advice += f" In the program, give the providers of the rest their own: {', '.join(old[1:])}."
        raise_objection(
            self._session,
            "replace",
            f"The next update would replace {len(displaced)} object{'s' * (len(displaced) > 1)} ({labels}): "
            f"somebody's context gave the namespace {' or '.join(old)}, and this stage gives {new}.",
            advice,
            writes=True,
        )

    def check_independent_providers(self) -> None:
        """A program may pass on `kubernetes:kubeconfig` as a secret, which hides that it follows the move."""
        for provider in self._independent:
            if self._changes[provider].op == "replace":
                raise_objection(
                    self._session,
                    "replace",
                    f"The next update would replace the provider {name_of(provider)}, and all it deployed.",
                    "If the program gives it the stack's kubernetes:kubeconfig, take that argument away.",
                    writes=True,
                )

    def _likely_cure(self) -> str | None:
        printed = "\n".join(self._outcome.output)
        if 'not compatible with "renderYamlToDirectory"' in printed:
            return 'Give the provider that renders YAML an empty kubeconfig: `kubeconfig=""`.'
        # The preview fails where a protected object would change its namespace, before saying that it would.
        held = Counter(each.namespace for each in self._session.objects if each.namespace)
        if "unable to replace" in printed and held and self._session.connection.namespace not in held:
            return self._namespace_advice(held.most_common(1)[0][0])
        return None

    def _namespace_advice(self, namespace: str) -> str:
        stack = self._session.stack
        return f"Write `namespace: {namespace}` for {stack.project} at stage {stack.stage} in stacks.yaml."

    def _preview(self, file: StackFile) -> Outcome:
        session, path = self._session, str(self._kubeconfig)
        for key, value in run_only_values(session.target, session.options):
            file = file.with_config(key, value)
        # State is not moved yet. An empty `cluster` changes nothing but keeps the provider from comparing
        # the two kubeconfigs, and so from planning replacements that the move prevents.
        file = file.with_config((KUBECONFIG_KEY,), path).with_config(("kubernetes:cluster",), "")
        overlay = session.folder.new_path(file.path.name)
        file.save(overlay)
        pulumi = session.for_program({"KUBECONFIG": path})
        return run_engine(pulumi, session.folder, "preview", [f"--config-file={overlay}"], quiet=True)

    def _classify(self, provider: str) -> None:
        session, change = self._session, self._changes.get(provider)
        portable = {"kubeconfig": session.target.portable_kubeconfig}
        if change is None:
            return  # the preview failed before it came this far
        if change.op == "delete":
            # The program cannot mend a provider that it has dropped, and deleting needs one that works.
            if is_missing_path(session, session.state.providers[provider].get("kubeconfig")):
                self.followers[provider] = portable
            return
        inputs = inputs_of(change.new)
        if inputs.get("renderYamlToDirectory"):
            return
        if inputs.get("kubeconfig") and inputs["kubeconfig"] != str(self._kubeconfig):
            self._independent.append(provider)
            whose = f"The program supplies the kubeconfig of the provider {name_of(provider)}"
            session.runtime.emit(Note(f"{whose}, so that is left alone."))
            return
        chosen = {key: inputs[key] for key in ("context", "cluster") if inputs.get(key)}
        self._refuse_other_context(provider, chosen)
        self.followers[provider] = chosen | (portable if inputs.get("kubeconfig") else {})

    def _refuse_other_context(self, provider: str, chosen: Mapping[str, str]) -> None:
        ours = self._session.connection.context.name
        for key, name in chosen.items():
            if name != ours:
                raise Refused(
                    f"The provider {name_of(provider)} takes the {key} {name} from the ambient kubeconfig, "
                    f"but the generated one holds only {ours}.",
                    f"If that is the stage's cluster, take the provider's `{key}` argument out of the "
                    "program. If not, pass it a `kubeconfig` of its own, or set `manage_kubeconfig: false` "
                    "in stacks.yaml.",
                )

    def _displaced(self) -> Iterator[DeployedObject]:
        """The objects that would leave their namespace for that of the generated context."""
        ours = self._session.connection.identity.namespace
        for each in self._session.objects:
            change = self._changes.get(each.urn)
            if change is None or each.external:
                continue
            before, after = (metadata_of(side).get("namespace") for side in (change.old, change.new))
            if before not in (None, ours) and after == ours and self._follows_context(change.new):
                yield each

    def _follows_context(self, resource: Mapping[str, Any]) -> bool:
        provider = provider_urn(resource.get("provider", ""))
        if is_default_provider(provider):
            return not provider_settings(self._session).get("namespace")
        change = self._outcome.log.changes.get(provider)
        inputs = inputs_of(change.new if change else {})
        return not inputs.get("namespace") and inputs.get("kubeconfig") in (None, "", str(self._kubeconfig))
