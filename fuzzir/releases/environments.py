"""Builds a venv for one release of a compiler, and keeps it in the user's cache."""

import contextlib
import importlib.metadata
import re
import shutil
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fuzzir.errors import UsageError
from fuzzir.files import cache_folder
from fuzzir.releases import pip
from fuzzir.run.interpreter import OtherInterpreter
from fuzzir.targets import is_installed, load_target


class Recipe(NamedTuple):
    # The distributions that are released together, under one version.
    released: tuple[str, ...]
    others: tuple[str, ...] = ("numpy",)
    # A dependency that breaks old releases. It is then held at the oldest version that they allow.
    breaking: str = ""
    # The distributions that it takes from fuzzir's own environment, since they are so large.
    borrowed: tuple[str, ...] = ()
    # Whether a release may be a download of gigabytes.
    is_large: bool = False


RECIPES = {
    "onnxruntime": Recipe(("onnxruntime",)),
    "tvm": Recipe(
        ("apache-tvm",), ("numpy", "onnx"), breaking="apache-tvm-ffi", borrowed=("torch",)
    ),
    "iree": Recipe(("iree-base-compiler", "iree-base-runtime"), borrowed=("torch", "torch-mlir")),
    "openvino": Recipe(("openvino",), ("numpy", "onnx"), borrowed=("torch",)),
    "inductor": Recipe(("torch",), is_large=True),
    "xla": Recipe(("jax", "jaxlib")),
}
_OLD_NUMPY = "numpy<2"


def folder_of(target: str, version: str) -> Path:
    """fuzzir's own environment, if that has the release, and otherwise one in the cache."""
    if all(_is_own(name, version) for name in RECIPES[target].released):
        return Path(sys.prefix)
    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    return cache_folder() / "releases" / f"{RECIPES[target].released[0]}-{version}-{python}"


def _is_own(package: str, version: str) -> bool:
    """A build such as 2.13.0+cpu stands for its release."""
    found = importlib.metadata.distributions(name=package, path=[sysconfig.get_path("platlib")])
    has_it = any(version in (each.version, each.version.partition("+")[0]) for each in found)
    return has_it and Path(sys.prefix, "bin", "python").exists()


def is_built(target: str, version: str) -> bool:
    """It is not, once the Python that it links to is gone."""
    return (folder_of(target, version) / "bin" / "python").exists()


def build(target: str, version: str) -> None:
    """Whole or not at all. One that does not load is kept too, to save fetching it again.

    Raises `PipError`.
    """
    recipe, folder = RECIPES[target], folder_of(target, version)
    wanted = [*(f"{name}=={version}" for name in recipe.released), *recipe.others]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        built = _create(Path(scratch, "newest"), wanted, recipe)
        if not _loads(target, built):
            older = _older_dependency(built, recipe)
            with contextlib.suppress(pip.PipError):
                built = _create(Path(scratch, "older"), [*wanted, older], recipe)
        if not is_built(target, version):  # Another command may have been quicker.
            shutil.rmtree(folder, ignore_errors=True)
            built.rename(folder)


def _create(folder: Path, requirements: Sequence[str], recipe: Recipe) -> Path:
    venv.create(folder, symlinks=True)
    pip.install(requirements, packages := _packages_in(folder))
    borrowed = filter(is_installed, recipe.borrowed)
    homes = (importlib.metadata.distribution(name).locate_file("") for name in borrowed)
    if lines := sorted({f"{home}\n" for home in homes}):
        # These come later on the path than the venv's own packages.
        (packages / "borrowed.pth").write_text("".join(lines))
    return folder


def _packages_in(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def _loads(target: str, folder: Path) -> bool:
    try:
        adapter = load_target(target, python=str(folder))
        adapter.load()
        assert isinstance(adapter.interpreter, OtherInterpreter)
        adapter.interpreter.try_preparations()
    except UsageError:
        return False
    return True


def _older_dependency(folder: Path, recipe: Recipe) -> str:
    """A release cannot know which later versions of its dependencies will break it."""
    path = [str(_packages_in(folder))]
    for each in importlib.metadata.distributions(name=recipe.released[0], path=path):
        for requirement in each.requires or ():
            found = re.match(r"([\w.-]+).*>=\s*(\d+(?:\.\d+)*)", requirement)
            if found and found[1] == recipe.breaking:
                return f"{recipe.breaking}=={found[2]}.*"
    return _OLD_NUMPY
