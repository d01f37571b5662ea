"""The Invoke surface. Each task parses, calls one workflow, and renders; all of that is imported on use."""

from invoke import Collection

from tasklib.tasks import kube, onboarding, parsing, pulumi, sandbox, stacks

parsing.install()

ns = Collection(onboarding.init, onboarding.doctor, onboarding.onboard)
for module in (pulumi, kube, stacks, sandbox):
    ns.add_collection(Collection.from_module(module))
