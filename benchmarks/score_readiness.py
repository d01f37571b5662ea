"""Score `tasklib.readiness.assess` against other projects' test cases.

    python benchmarks/score_readiness.py CORPUS_FOLDER

docs/reference/readiness-rules.md describes the folder. Exits 1 on a target missed over all API groups,
or on a disagreement about a built-in kind that the policy does not explain.
"""

import argparse
import hashlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tasklib.kube.fields import group_of
from tasklib.readiness import assess

Json = dict[str, Any]

BUILT_IN_FILES = ("kstatus.jsonl", "argocd-builtin.jsonl", "cloud-ready-checks.jsonl")
CUSTOM_FILE = "argocd-crd.jsonl"
HELD_BACK = {"progressing", "failed"}
UNHEALTHY = {"Degraded", "Progressing"}

#: Our verdicts that agree with each of the sources' words.
AGREES: dict[str | bool, set[str]] = {
    "Current": {"ready"},
    "InProgress": {"progressing"},
    "Failed": {"failed"},
    "Healthy": {"ready"},
    "Progressing": {"progressing"},
    "Degraded": {"failed"},
    "Suspended": {"suspended"},
    True: {"ready"},
    False: HELD_BACK,
}


@dataclass(frozen=True)
class Target:
    name: str
    labels: set[str]
    verdicts: set[str]
    at_least: float = 0
    at_most: float = 1


TARGETS = (
    Target("unhealthy, held back", UNHEALTHY, HELD_BACK, at_least=0.75),
    Target("unhealthy, called ready", UNHEALTHY, {"ready"}, at_most=0.05),
    Target("healthy, held back", {"Healthy"}, HELD_BACK, at_most=0.05),
)


def part(obj: Json, name: str) -> Json:
    return obj.get(name) or {}


def has(obj: Json, kind: str, name: str, status: str) -> bool:
    conditions = part(obj, "status").get("conditions") or []
    return obj["kind"] == kind and any((c["type"], c["status"]) == (name, status) for c in conditions)


def is_unfinished_job(obj: Json) -> bool:
    ended = any(has(obj, "Job", name, "True") for name in ("Complete", "Failed", "Suspended"))
    return obj["kind"] == "Job" and not ended


def is_running_task(obj: Json) -> bool:
    ends = part(obj, "spec").get("restartPolicy") in ("Never", "OnFailure")
    return obj["kind"] == "Pod" and ends and part(obj, "status").get("phase") == "Running"


def lacks_address(obj: Json) -> bool:
    wants_one = obj["kind"] == "Ingress" or part(obj, "spec").get("type") == "LoadBalancer"
    return wants_one and not part(part(obj, "status"), "loadBalancer").get("ingress")


def cannot_scale(obj: Json) -> bool:
    annotations = part(part(obj, "metadata"), "annotations")
    packed = json.loads(annotations.get("autoscaling.alpha.kubernetes.io/conditions", "[]"))
    views = (obj, {**obj, "status": {"conditions": packed}})
    names = ("AbleToScale", "ScalingActive")
    return any(has(view, "HorizontalPodAutoscaler", name, "False") for view in views for name in names)


def is_silent_custom_resource(obj: Json) -> bool:
    group = group_of(obj["apiVersion"])
    built_in = group in ("", "apps", "autoscaling", "batch", "policy") or group.endswith(".k8s.io")
    status = part(obj, "status")
    types = {condition["type"] for condition in status.get("conditions") or []}
    telling = types & {"Ready", "Reconciling", "Stalled"} or status.keys() - {"conditions"}
    return not built_in and not telling


#: A row explains a disagreement when it describes the object and we gave the verdict that it prescribes.
POLICY: tuple[tuple[str, str, Callable[[Json], bool]], ...] = (
    ("Object being deleted", "failed", lambda obj: "deletionTimestamp" in part(obj, "metadata")),
    ("Job still running", "progressing", is_unfinished_job),
    ("Suspended Job", "suspended", lambda obj: has(obj, "Job", "Suspended", "True")),
    ("Pod in phase Failed", "failed", lambda obj: part(obj, "status").get("phase") == "Failed"),
    ("Pod that is meant to end, still running", "progressing", is_running_task),
    ("Unschedulable pod", "progressing", lambda obj: has(obj, "Pod", "PodScheduled", "False")),
    ("LoadBalancer or Ingress with no address", "progressing", lacks_address),
    ("HPA that cannot scale", "progressing", cannot_scale),
    ("Custom resource with no sign of health", "unverified", is_silent_custom_resource),
)


def load(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def score_built_in(name: str, cases: list[Json]) -> bool:
    verdicts = [(case, assess(case["object"]).status) for case in cases]
    differing = [(case, ours) for case, ours in verdicts if ours not in AGREES[case["expected"]]]
    print(f"{name}: {len(cases) - len(differing)} of {len(cases)} agree")
    explained = True
    for case, ours in differing:
        rows = (row for row, status, applies in POLICY if status == ours and applies(case["object"]))
        row = next(rows, None)
        explained &= row is not None
        print(f"  {case['id']}: theirs {case['expected']}, ours {ours}: {row or 'UNEXPLAINED'}")
    return explained and bool(cases)


def folder_of(case: Json) -> str:
    """The source keeps one folder for each API group, or for a family of them."""
    return str(case["source_path"].split("/")[1])


def is_held_out(case: Json) -> bool:
    return hashlib.sha256(folder_of(case).encode()).digest()[0] % 3 == 0


def score_custom(name: str, cases: list[Json]) -> bool:
    print(f"Custom resources, {name} ({len(set(map(folder_of, cases)))} API groups)")
    all_met = True
    for target in TARGETS:
        verdicts = [assess(case["object"]).status for case in cases if case["expected"] in target.labels]
        hits = sum(status in target.verdicts for status in verdicts)
        rate = hits / max(len(verdicts), 1)
        met = bool(verdicts) and target.at_least <= rate <= target.at_most
        all_met &= met
        goal = f"at least {target.at_least:.0%}" if target.at_least else f"at most {target.at_most:.0%}"
        note = "" if met else ": MISSED"
        print(f"  {target.name:<24}{rate:7.1%}  {hits:>3} of {len(verdicts):<4} {goal}{note}")
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description="Score the readiness rules against labelled objects.")
    parser.add_argument("corpus", type=Path, help="the folder of .jsonl files")
    corpus = parser.parse_args().corpus
    if missing := [name for name in (*BUILT_IN_FILES, CUSTOM_FILE) if not (corpus / name).is_file()]:
        parser.error(
            f"{corpus} lacks {', '.join(missing)}; docs/reference/readiness-rules.md describes the folder"
        )
    results = [score_built_in(name, load(corpus / name)) for name in BUILT_IN_FILES]
    custom = load(corpus / CUSTOM_FILE)
    results.append(score_custom("all", custom))
    print("By split, which does not decide the exit code:")
    score_custom("development", [case for case in custom if not is_held_out(case)])
    score_custom("held out", [case for case in custom if is_held_out(case)])
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
