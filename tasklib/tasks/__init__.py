"""The Invoke surface. Each task parses, calls one workflow, and renders; all of that is imported on use."""

from invoke import Collection

from tasklib.tasks import kube, parsing, pulumi, sandbox

parsing.install()

ns = Collection()
for module in (pulumi, kube, sandbox):
    ns.add_collection(Collection.from_module(module))
