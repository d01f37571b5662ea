from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from support.facts import NAME, preview_of, recorded, step, target_with

from tasklib.deploy.questions import Consent, Question, question_for
from tasklib.errors import Refused
from tasklib.options import Options
from tasklib.runtime import Action, Runtime

PROTECTED = "protected: true"


def person(answer=None, *, present=True):
    return Runtime(SimpleNamespace(can_ask=present, ask=lambda prompt: answer), {})


@pytest.mark.parametrize(
    ("stack", "options", "always", "asked"),
    [
        ("", {}, False, None),
        ("", {}, True, "Go?"),
        ("", {"yes": True}, True, None),
        ("", {"confirm": NAME}, True, None),
        (PROTECTED, {}, False, f"{NAME} is protected. Go?"),
        (PROTECTED, {"yes": True}, True, f"{NAME} is protected. Go?"),
        (PROTECTED, {"confirm": NAME}, True, None),
    ],
)
def test_what_is_asked_and_which_flag_answers_it_without_a_terminal(stack, options, always, asked):
    def question(runtime):
        return question_for(target_with(stack), Options(**options), runtime, "Go?", always=always)

    assert question(person()) == (asked and Question(asked))
    with pytest.raises(Refused) if asked else nullcontext() as caught:
        question(person(present=False))
    assert not asked or caught.value.hint.endswith(f"--confirm {NAME}" if stack else "--yes")


@pytest.mark.parametrize("stack", ["", PROTECTED])
def test_confirm_must_name_this_very_stack(stack):
    with pytest.raises(Refused, match=f"this stack is {NAME}"):
        question_for(target_with(stack), Options(confirm="organization/web/prod"), person(), "Go?")


@pytest.mark.parametrize(
    ("name", "answer", "goes_on"),
    [
        *((None, answer, True) for answer in ("y", " YES ")),
        *((None, answer, False) for answer in ("", "n", "yep", None)),
        (NAME, f"{NAME} ", True),
        *((NAME, answer, False) for answer in ("y", "dev", None)),
    ],
)
def test_only_a_yes_or_the_name_goes_on(name, answer, goes_on):
    with nullcontext() if goes_on else pytest.raises(Refused, match="nothing was changed"):
        Question("Go?", name).ask(person(answer))


@pytest.mark.parametrize(
    ("created", "actions", "asks_again"),
    [
        ("page", ["hook", "update"], False),
        ("page", ["update"], False),
        ("other", ["update"], True),
        ("page", ["repair", "update"], True),
    ],
)
def test_a_run_that_looks_again_asks_again_only_if_it_would_do_something_else(created, actions, asks_again):
    asked = []
    observer = SimpleNamespace(ask=lambda prompt: asked.append(prompt) or "y", emit=lambda event: None)
    consent = Consent(Question("Go?"), Runtime(observer, {}))

    for name, descriptions in (("page", ["hook", "update"]), (created, actions)):
        consent.confirm(preview_of(step("create", new=recorded(name))), list(map(Action, descriptions)))

    assert len(asked) == 1 + asks_again
