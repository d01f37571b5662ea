"""Previews with the stack file as it will be, to see what follows $KUBECONFIG and what would move."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from tasklib.access import kubeconfig
from tasklib.deploy.session import Session
from tasklib.errors import Refused, counted, first_few
from tasklib.events import Note, OutputLine, Step
from tasklib.guards.interface import Objection
from tasklib.guards.legacy import is_missing_path
from tasklib.pulumi.engine import Outcome, run_engine
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.stack_file import KUBECONFIG_KEY, StackFile
from tasklib.pulumi.state import inputs_of, metadata_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, name_of
from tasklib.stack.engine import build_actions


class Rehearsal:
    def __init__(self, session: Session, file: StackFile) -> None:
        self._session, self._account = session, session.connect().account
        self._kubeconfig = session.folder.new_path("kube") / "rehearsal.yaml"
        if not session.options.is_built:
            session.runtime.carry_out(*build_actions(session.target, session.folder, session.runtime))
        session.runtime.emit(Step("Previewing, to see what the program would do after the move"))
        self._account.log_in(or_as_user=True)
        kubeconfig.write(self._kubeconfig, self._account.identity)
        self._outcome = self._preview(file)
        #: The keys are the URNs in state, which differ from the program's where it has an alias.
        self._changes = {
            change.old["urn"]: change for change in self._outcome.log.changes.with_successors() if change.old
        }
        #: The explicit providers to move, each with the settings that it is to have.
        self.followers: dict[str, dict[str, str]] = {}
        #: The explicit providers whose kubeconfig the program supplies.
        self._independent: list[str] = []
        for provider in session.state.read().providers:
            if not is_default_provider(provider):
                self._classify(provider)

    def check_completed(self) -> Iterator[Objection]:
        if not (error := self._outcome.error):
            return
        for line in self._outcome.output:
            self._session.runtime.emit(OutputLine(line))
        message = f"Cannot tell whether the move would replace anything: {error.message}"
        advice = self._likely_cure() or error.advice or "Mend that first."
        yield Objection(message, advice, commands=error.commands)

    def check_replacements(self) -> Iterator[Objection]:
        if displaced := list(self._displaced()):
            old = sorted({str(deployed.namespace) for deployed in displaced})
            count, labels = (
                counted(len(displaced), "object"),
                first_few([deployed.label for deployed in displaced]),
            )
            advice = self._namespace_advice(old[0])
            if len(old) > 1:
                advice += f" In the program, give the providers of the rest their own: {', '.join(old[1:])}."
            yield Objection(
                f"The next update would replace {count} ({labels}): somebody's "
                f"context gave the namespace {' or '.join(old)}, and this stage gives "
                f"{self._account.identity.namespace}.",
                advice,
            )
        # A program may pass on `kubernetes:kubeconfig` as a secret, which hides that it follows the move.
        for provider in (urn for urn in self._independent if self._changes[urn].op == "replace"):
            yield Objection(
                f"The next update would replace the provider {name_of(provider)}, and all it deployed.",
                "If the program gives it the stack's kubernetes:kubeconfig, take that argument away.",
            )

    def _likely_cure(self) -> str | None:
        printed = "\n".join(self._outcome.output)
        if 'not compatible with "renderYamlToDirectory"' in printed:
            return 'Give the provider that renders YAML an empty kubeconfig: `kubeconfig=""`.'
        # The preview fails where a protected object would change its namespace, before saying that it would.
        held = Counter(
            deployed.namespace for deployed in self._session.state.named_objects() if deployed.namespace
        )
        if "unable to replace" in printed and held and self._session.connect().find_namespace() not in held:
            return self._namespace_advice(held.most_common(1)[0][0])
        return None

    def _namespace_advice(self, namespace: str) -> str:
        stack = self._session.stack
        return f"Write `namespace: {namespace}` for {stack.project} at stage {stack.stage} in stacks.yaml."

    def _preview(self, file: StackFile) -> Outcome:
        session, path = self._session, str(self._kubeconfig)
        file = session.config.overlaid(file)
        # State is not moved yet. An empty `cluster` changes nothing but keeps the provider from comparing
        # the two kubeconfigs, and so from planning replacements that the move prevents.
        file = file.with_config((KUBECONFIG_KEY,), path).with_config(("kubernetes:cluster",), "")
        # A refresh would connect with the old kubeconfig, which may be dead.
        arguments = [f"--config-file={session.config.write_copy(file)}", "--refresh=false"]
        pulumi = session.engine.open({"KUBECONFIG": path})
        return run_engine(pulumi, session.folder, "preview", arguments, quiet=True)

    def _classify(self, provider: str) -> None:
        session, change = self._session, self._changes.get(provider)
        portable = {"kubeconfig": session.target.portable_kubeconfig}
        if change is None:
            return  # The preview failed before it came this far.
        if change.op == "delete":
            # The program cannot mend a provider that it has dropped, and deleting needs one that works.
            if is_missing_path(session.target, session.state.read().providers[provider].get("kubeconfig")):
                self.followers[provider] = portable
            return
        inputs = inputs_of(change.new)
        if inputs.get("renderYamlToDirectory"):
            return
        if inputs.get("kubeconfig") not in (None, "", str(self._kubeconfig), portable["kubeconfig"]):
            self._independent.append(provider)
            whose = f"The program supplies the kubeconfig of the provider {name_of(provider)}"
            session.runtime.emit(Note(f"{whose}, so that is left alone."))
            return
        chosen = {key: inputs[key] for key in ("context", "cluster") if inputs.get(key)}
        self._refuse_other_context(provider, chosen)
        self.followers[provider] = chosen | (portable if inputs.get("kubeconfig") else {})

    def _refuse_other_context(self, provider: str, chosen: Mapping[str, str]) -> None:
        ours = self._account.context.name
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
        ours = self._account.identity.namespace
        for deployed in self._session.state.named_objects():
            change = self._changes.get(deployed.urn)
            if change is None or deployed.external:
                continue
            before, after = (metadata_of(side).get("namespace") for side in (change.old, change.new))
            if before not in (None, ours) and after == ours and self._follows_context(change.new):
                yield deployed

    def _follows_context(self, resource: Mapping[str, Any]) -> bool:
        provider = provider_urn(resource.get("provider", ""))
        if is_default_provider(provider):
            return not self._session.config.read_provider_settings().get("namespace")
        change = self._outcome.log.changes.by_urn.get(provider)
        inputs = inputs_of(change.new if change else {})
        return not inputs.get("namespace") and inputs.get("kubeconfig") in (None, "", str(self._kubeconfig))
