#!/usr/bin/env bash
# Installs the last commit as users do, from a wheel and from a git URL, and runs it elsewhere.
# The main suite runs on Python 3.11, so these take 3.12 and 3.13 where they can be found.
# Given names of compilers, it tries each one's extra instead, in a venv that has nothing else.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PIP_CONSTRAINT=$root/constraints.txt
unset PYTHONPATH

find_python() {
    local candidate
    for candidate in "python$1" "$(pyenv prefix "$1" 2>/dev/null)/bin/python$1"; do
        if "$candidate" -c '' 2>/dev/null; then echo "$candidate" && return; fi
    done
    echo "there is no Python $1, so ${PYTHON:-python3} stands in" >&2
    echo "${PYTHON:-python3}"
}

exits_with() {
    local wanted=$1 status=0
    shift
    "$@" || status=$?
    [ "$status" = "$wanted" ] || { echo "$* exited with $status, not $wanted" >&2 && return 1; }
}

try_out() {
    local bin=$work/$1/bin fault=layernorm-has-no-lowering
    mkdir "$work/$1-user" && cd "$work/$1-user"
    for name in compiler oracles; do echo "raise SystemExit('the user owns $name')" > $name.py; done
    exits_with 1 "$bin/python" -c 'import torch' 2>/dev/null
    "$bin/fuzzir" run --seed 1 --cases 60 --jobs 1 --out clean
    # With -m, the current folder comes first on the path.
    exits_with 1 "$bin/python" -m fuzzir run --seed 1 --jobs 1 --max-findings 1 --out found \
        --fault $fault --operators layer_norm,relu
    "$bin/fuzzir" replay found
    exits_with 1 "$bin/fuzzir" replay found --fault $fault
    rm found/report.html
    "$bin/fuzzir" report found
    grep -q layer_norm found/report.html
    touch model.onnx
    exits_with 2 "$bin/fuzzir" import model.onnx -o model.fzr
    echo "the $1 install works on $("$bin/python" --version)"
}

# A campaign on a real compiler exits with 1 if it finds a bug.
ends_well() {
    "$@" || [ $? = 1 ]
}

try_compiler() {
    local target=$1 bin=$work/$1/bin
    cd "$(mktemp -d -p "$work")"
    "$bin/fuzzir" check "$root/examples/transpose.fzr" --target "$target"
    ends_well "$bin/fuzzir" run --target "$target" --known "$root/corpora/upstream" \
        --seed 1 --cases 4 --jobs 1 --out night
    grep -q "$target" night/report.html
    local bugs=("$root/corpora/upstream/$target"-*.fzr)
    "$bin/fuzzir" replay "${bugs[-1]}" | grep ^OPEN
}

build_wheel() {
    git clone --quiet "$root" "$work/source"
    "$1" wheel --quiet --no-deps --wheel-dir "$work/dist" "$work/source"
    rm -rf "$work/source"
}

with_extra() {
    local pip=$work/$1/bin/pip
    "${PYTHON:-python3}" -m venv "$work/$1"
    [ -d "$work/dist" ] || build_wheel "$pip"
    "$pip" install --quiet --no-compile "$(echo "$work"/dist/*.whl)[$1]"
    try_compiler "$1"
    "$pip" uninstall --quiet --yes fuzzir
    "$pip" install --quiet --no-compile "fuzzir[$1] @ git+file://localhost$root"
    try_compiler "$1"
    rm -rf "${work:?}/$1"
    echo "the extra $1 works from a wheel and from a git URL"
}

from_wheel() {
    "$(find_python 3.13)" -m venv "$work/wheel"
    build_wheel "$work/wheel/bin/pip"
    "$work/wheel/bin/pip" install --quiet --no-compile "$work"/dist/*.whl
    try_out wheel
}

from_git() {
    "$(find_python 3.12)" -m venv "$work/git"
    "$work/git/bin/pip" install --quiet --no-compile "git+file://$root"
    try_out git
}

if [ $# -gt 0 ]; then
    for extra in "$@"; do with_extra "$extra"; done
    exit
fi

from_wheel > "$work/wheel.log" 2>&1 &
wheel=$!
from_git > "$work/git.log" 2>&1 &
git=$!
status=0
wait $wheel || status=1
wait $git || status=1
cat "$work/wheel.log" "$work/git.log"
exit $status
