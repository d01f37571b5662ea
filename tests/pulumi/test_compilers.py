import pytest

from tasklib.pulumi.compilers import find_compile_error


@pytest.mark.parametrize(
    ("line", "is_error"),
    [
        ("src/index.ts(3,7): error TS2322: Type 'string' is not assignable to type 'number'.", True),
        ("src/index.ts:3:7 - error TS2322: Type 'string' is not assignable to type 'number'.", True),
        ("./main.go:12:5: undefined: imag", True),
        ("main.c:1:2: warning: unused variable", False),
        ("at run (/app/index.js:3:7)", False),
        ("npm error Lifecycle script `build` failed", False),
    ],
)
def test_the_first_message_with_a_file_and_a_line_is_found(line, is_error):
    later = "other.go:1:1: too many errors"
    assert find_compile_error(["> build", f"\x1b[96m{line}\x1b[0m", later]) == (line if is_error else later)
