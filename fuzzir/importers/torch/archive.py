"""Refuses a `.pt2` file that is broken or too large, before torch is loaded to read it.

This guards against accidents. It does not make a file from a stranger safe to load.
"""

import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

from fuzzir.case.reader import MAX_INPUT_ELEMENTS
from fuzzir.errors import UsageError
from fuzzir.importers.builder import MAX_OPERATORS

_MAX_BYTES = 2**30
_MAX_DIRECTORY_BYTES = 2**22
_MAX_JSON_BYTES = 2**26
# Parsed, each costs far more memory than its text.
_MAX_JSON_ITEMS = 2_000_000
_GRAPH = "models/model.json"
_TENSOR_LISTS = ("_weights_config.json", "_constants_config.json")
_ADVICE = "write one with torch.export.save"


class _ShortReads(io.FileIO):
    """`zipfile` reads the whole directory at once, however long it claims to be."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MAX_DIRECTORY_BYTES:
            raise ValueError(f"its list of files passes the limit of {_MAX_DIRECTORY_BYTES} bytes")
        return super().read(size)


def check_archive(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path}: not a regular file")
    with _ShortReads(str(path)) as file:
        place = ""
        try:
            archive = zipfile.ZipFile(file)
            # Every name starts with the same folder.
            members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
            _check_directory(members)
            for name, member in members.items():
                place = f"{name!r}: "
                _check_member(archive, member, name)
        except zipfile.BadZipFile as error:
            cause = error if place else f"not a whole .pt2 file; {_ADVICE}"
            raise UsageError(f"{path}: {place}{cause}") from None
        except RecursionError:
            raise UsageError(f"{path}: {place}nested too deeply") from None
        except (AttributeError, KeyError, TypeError):
            raise UsageError(f"{path}: {place}not as torch.export.save writes it") from None
        except Exception as error:  # zipfile, zlib and json each have errors of their own.
            raise UsageError(f"{path}: {place}{error or 'ends too soon'}") from None


def _check_directory(members: dict[str, zipfile.ZipInfo]) -> None:
    if "data.pkl" in members:
        raise ValueError(f"is from torch.save or torch.jit.save, and no .pt2 file; {_ADVICE}")
    if any(name.startswith("data/aotinductor/") for name in members):
        raise ValueError(f"holds code compiled by AOTInductor; {_ADVICE}")
    if not {"archive_format", _GRAPH} <= members.keys():
        raise ValueError(f"holds no exported program; {_ADVICE}")
    if sum(member.file_size for member in members.values()) > _MAX_BYTES:
        raise ValueError(f"passes the limit of {_MAX_BYTES} bytes")


def _check_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> None:
    is_parsed = name == _GRAPH or name.endswith(_TENSOR_LISTS)
    if is_parsed and member.file_size > _MAX_JSON_BYTES:
        raise ValueError(f"passes the limit of {_MAX_JSON_BYTES} bytes")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("is compressed in a way that torch cannot read")
    # Reading to the end compares the checksum, which torch does not do.
    text = bytearray()
    with archive.open(member) as stream:
        while piece := stream.read(2**20):
            if is_parsed:
                text += piece
    if not is_parsed:
        return
    if sum(map(text.count, (b",", b"[", b"{"))) > _MAX_JSON_ITEMS:
        raise ValueError(f"passes the limit of {_MAX_JSON_ITEMS} items")
    (_check_graph if name == _GRAPH else _check_tensors)(json.loads(text))


def _check_graph(program: Any) -> None:
    if len(program["graph_module"]["graph"]["nodes"]) > MAX_OPERATORS:
        raise ValueError(f"passes the limit of {MAX_OPERATORS} operators")


def _check_tensors(tensors: Any) -> None:
    """torch allocates on the word of this list."""
    metas = (each["tensor_meta"] for each in tensors["config"].values())
    counts = (math.prod(abs(size["as_int"]) for size in meta["sizes"]) for meta in metas if meta)
    if sum(counts) > MAX_INPUT_ELEMENTS:
        raise ValueError(f"the weights pass the limit of {MAX_INPUT_ELEMENTS} elements")
