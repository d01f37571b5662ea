"""Taking known secrets out of text that is about to be shown."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tasklib.events import Finding
from tasklib.pulumi.state import HIDDEN

#: Hiding anything shorter would garble ordinary words, and so give the secret away.
SHORTEST_HIDDEN = 8


def pieces(secrets: Iterable[str]) -> list[str]:
    """Line by line, which is how a log is written, without PEM's armour, and the longest first."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    kept = (line for line in lines if len(line) >= SHORTEST_HIDDEN and not line.startswith("-----"))
    return sorted(kept, key=lambda line: (-len(line), line))


def hide(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def hide_in_finding(finding: Finding, secrets: Sequence[str]) -> Finding:
    return replace(
        finding,
        message=hide(finding.message, secrets),
        evidence=tuple(hide(line, secrets) for line in finding.evidence),
        logs=tuple(hide(line, secrets) for line in finding.logs),
    )
