"""Fuzzes the reader of case files with atheris, starting from the corpora.

    python benchmarks/fuzz_parser.py FOLDER -max_total_time=300

FOLDER keeps the inputs that reached new code, and one for each kind of fault. Other flags go to
libFuzzer. A fault does not end the run, and the exit status is 1 if there was any.
"""

import contextlib
import multiprocessing
import random
import re
import shutil
import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fuzzir", "fuzzir_compiler"]):
    from fuzzir import CaseError, format_case, generate_case, parse_case
    from fuzzir_compiler import ir

CORPORA = Path(__file__).parent.parent / "corpora"
LONGEST = 3000
TEXTS = (path.read_text() for path in sorted(CORPORA.rglob("*.fzr")))
# A note is only a string, and would take most of the mutations.
SEEDS = [text[text.index("format = ") :] for text in TEXTS]
# The corpora are reduced, and so have few calls, tuples and schedules.
SEEDS += (format_case(generate_case(seed, ops=3)) for seed in range(150))
SEEDS = [text for text in SEEDS if len(text) < LONGEST]

# An operand, and a keyword with its value: one can take another's place and leave valid Python.
OPERAND = re.compile(
    r'(?:[\w.]*(?:\((?:[^()\n]|\([^()\n]*\))*\)|\[[^][\n]*\]))|"\w*"|-?\d[\w.]*|\b[a-z]\w*\b(?![=(])'
)
LEAF = re.compile(r'"\w*"|-?\b\d[\w.]*|\b[a-z]\d?\b(?![=(])')
CALLEE = re.compile(r"\b[RT]\.(?!function|prim_func|Tensor|Buffer)\w+")
KEYWORD = re.compile(r"\w+=(?:\[[^]]*\]|[\w.\"-]+)(?=[,)])")
NUMBERS = [0, 1, -1, 2, 3, 255, 2**26, 2**31, 2**62, 2**63 - 1, -(2**63), 2**64, 0.5, -0.0, 1e308]
LEAVES = [
    *map(str, NUMBERS),
    *(f'"{dtype}"' for dtype in ir.DTYPES),
    *("nan", "-nan", "inf", "None", "True", "n", "i", "x", "main", "sizes", "é", "()", "[]", '""'),
    *('"\\n"', '"\\ud800"', "bits(0x7fc1)", "T.Size", "R.Size", "R.Tuple()", str([1] * 20)),
]
CALLEES = [
    *(f"R.{name}" for name in (*ir.OPERATORS, "view", "const", "grad", "call_tir", "Tuple")),
    *(f"T.{name}" for name in (*ir.PRIMITIVES, "index", "cast", "if_then_else", "unroll", "grid")),
]
ATTRIBUTES = sorted(
    {key for each in ir.OPERATORS.values() for key in (*each.attrs, *each.optional)}
    | {"sizes", "slots", "in_place", "where", "reduce", "private", "primitive"}
)
WRAPPERS = [
    *("-@", "[@]", "(@,)", "@[#]", "min(@, #)", "max(@, #)", "T.if_then_else(@ < #, @, #)"),
    *(f"(@ {symbol} #)" for symbol in ("+", "-", "*", "//", "%", "/", "<", "==")),
]


def mutated(text: str, draw: random.Random) -> str:
    def found(pattern: re.Pattern[str], where: str) -> str:
        return draw.choice(pattern.findall(where) or ["0"])

    def change(pattern: re.Pattern[str], template: str) -> str:
        """`@` in the template is what was there."""
        if not (matches := list(pattern.finditer(text))):
            return text
        old = draw.choice(matches)
        return text[: old.start()] + template.replace("@", old[0]) + text[old.end() :]

    other, lines = draw.choice(SEEDS), text.splitlines(keepends=True) or [""]
    leaf = draw.choice(LEAVES) if draw.random() < 0.5 else found(LEAF, text)
    at = draw.randrange(len(lines))
    match draw.randrange(10):
        case 0 | 1:
            return change(LEAF, leaf)
        case 2:
            return change(OPERAND, found(OPERAND, draw.choice((text, other))))
        case 3:
            return change(draw.choice((LEAF, OPERAND)), draw.choice(WRAPPERS).replace("#", leaf))
        case 4:
            return change(CALLEE, draw.choice(CALLEES))
        case 5:
            keyword = draw.choice((found(KEYWORD, other), f"{draw.choice(ATTRIBUTES)}={leaf}"))
            return change(KEYWORD, draw.choice((keyword, f"@, {keyword}")))
        case 6:
            return re.sub(
                rf"(?<![\w.]){re.escape(found(LEAF, text))}(?![\w.])", lambda _: leaf, text
            )
        case 7:
            wrapper = draw.choice(WRAPPERS[:6] + WRAPPERS[7:]).replace("#", leaf)
            before, _, after = wrapper.partition("@")
            depth = draw.choice((2, 20, 70, 145))
            return change(LEAF, f"{before * depth}@{after * depth}")
        case 8:
            del lines[at]
        case _:
            lines.insert(at, draw.choice(draw.choice((lines, other.splitlines(keepends=True)))))
    return "".join(lines)


def mutate(data: bytes, longest: int, seed: int) -> bytes:
    draw = random.Random(seed)
    if draw.random() < 0.1:
        return bytes(atheris.Mutate(data, longest))
    return mutated(data.decode(errors="replace"), draw).encode()[:longest]


def check(text: str) -> None:
    try:
        case = parse_case(text)
    except CaseError as error:
        assert re.fullmatch(r"<text>:\d+:\d+: .+", str(error)), "the message has no place"
        assert str(error).isprintable(), "the message is not one line"
        return
    with contextlib.suppress(ir.DiagnosticError):
        ir.verify(case.module)
    assert parse_case(format_case(case)) == case, "it prints as another case"


def fuzz(folder: Path, flags: list[str]) -> None:
    faults: set[str] = set()

    def run_one(data: bytes) -> None:
        try:
            check(text := data.decode(errors="replace"))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            words = re.sub(r"\W+", "-", re.sub(r"<text>|\d+", "", str(error)))[:24]
            if (fault := f"{type(error).__name__}-{frame.name}-{words}") not in faults:
                faults.add(fault)
                (folder / "faults" / f"{fault}.fzr").write_text(text)
                print(f"fault: {fault}: {str(error)[:200]}", flush=True)

    limits = [f"-max_len={LONGEST}", "-timeout=30", f"-artifact_prefix={folder}/faults/"]
    atheris.Setup(
        [sys.argv[0], str(folder / "inputs"), *limits, *flags], run_one, custom_mutator=mutate
    )
    atheris.Fuzz()


def main() -> None:
    folder = Path(sys.argv[1])
    shutil.rmtree(folder / "faults", ignore_errors=True)
    for name in ("inputs", "faults"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(SEEDS):
        (folder / "inputs" / f"seed-{number}").write_text(text)
    # In a process of its own, since libFuzzer never returns.
    child = multiprocessing.get_context("fork").Process(target=fuzz, args=(folder, sys.argv[2:]))
    child.start()
    child.join()
    sys.exit(bool(child.exitcode) or any((folder / "faults").iterdir()))


if __name__ == "__main__":
    main()
