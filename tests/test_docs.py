"""The manual's examples work."""

import re

import pytest

import fuzzir
import fuzzir_compiler
import fuzzir_oracles
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    code = EXAMPLES[name]
    if code.startswith("@"):
        fuzzir_compiler.compile_module(fuzzir_compiler.parse_module(code))
    elif "\nformat = " in code:
        assert fuzzir.check_case(fuzzir.parse_case(code)).status == "pass"
    else:
        exec(code, {"__name__": "example"})


@pytest.mark.parametrize("package", [fuzzir, fuzzir_compiler, fuzzir_oracles])
def test_every_public_name_exists_and_is_documented(package):
    page = (ROOT / "docs" / "python-api.md").read_text()
    assert [
        name for name in package.__all__ if f"`{name}" not in page or not hasattr(package, name)
    ] == []
