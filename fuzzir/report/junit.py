"""A replay's results as JUnit XML."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from fuzzir.campaign.replay import Replayed, Word, why_unchecked

_TAGS = {
    **{word: "failure" for word in Word if word.is_unexpected},
    **dict.fromkeys((Word.OPEN, Word.SKIPPED, Word.UNSUPPORTED), "skipped"),
    Word.BAD: "error",
}
# XML has no way to write these, even escaped.
_FORBIDDEN = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit_xml(results: Sequence[Replayed]) -> bytes:
    if reason := why_unchecked(results):
        results = [*results, Replayed(Path("fuzzir"), Word.BAD, reason)]
    counts = Counter(_TAGS.get(each.word) for each in results)
    totals = {
        "name": "fuzzir",
        "tests": str(len(results)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
        "time": f"{sum(each.seconds for each in results):.3f}",
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for each in results:
        names = {"classname": str(each.path.parent), "name": each.path.name, "file": str(each.path)}
        attributes = {key: _writable(text) for key, text in names.items()}
        case = ElementTree.SubElement(suite, "testcase", attributes, time=f"{each.seconds:.3f}")
        if tag := _TAGS.get(each.word):
            result = ElementTree.SubElement(
                case, tag, type=each.word, message=_writable(each.reason)
            )
            result.text = _writable(each.details)
    ElementTree.indent(root)
    text: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return text + b"\n"


def _writable(text: str) -> str:
    return _FORBIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)
