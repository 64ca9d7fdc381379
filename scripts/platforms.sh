#!/usr/bin/env bash
# Runs this checkout on other Pythons, CPUs and systems, from one x86-64 Debian machine with micromamba.
#
#   scripts/platforms.sh oldest newest aarch64 nehalem windows    # any of these; docs/testing.md says what each runs
#
# Emulators are installed with apt, which needs root, unless they are there. All else goes into build/platforms.
set -euo pipefail
cd "$(dirname "$0")/.."

OLDEST=3.11 NEWEST=3.15 EMULATED=3.12
CORE_TESTS=(tests/tensor tests/jit tests/nn/test_init.py tests/test_torch_names.py tests/backends/cpu/runtime)
FILE_TESTS=(tests/storage tests/training/test_checkpoints.py tests/data/test_loader.py tests/data/test_recordio.py)
TEST_TOOLS=('array-api-strict>=2.6' 'markdown-it-py>=3' 'pytest>=9' 'pytest-xdist>=3.6' 'scipy>=1.14')
WORK=$PWD/build/platforms

system_packages() {
  dpkg --status "$@" >/dev/null 2>&1 && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
}

# environment CONDA_PLATFORM WHEEL_PLATFORM VERSION [UV_ARGUMENTS]: Python and its packages, in $HERE.
environment() {
  [[ -d $HERE/python ]] ||
    micromamba create --quiet --yes --prefix "$HERE/python" --channel conda-forge --platform "$1" "python=$3"
  rm -rf "$HERE/site-packages"
  # Unlike pip, uv chooses the dependencies of another platform, and the lowest versions.
  "$WORK/tools/bin/uv" pip install --quiet --system-certs --python "$WORK/tools/bin/python" --only-binary :all: \
    --target "$HERE/site-packages" --python-platform "$2" --python-version "$3" --requirements pyproject.toml "${@:4}"
}

native() {
  environment linux-64 x86_64-manylinux_2_28 "$@" "${TEST_TOOLS[@]}"
  "$HERE/python/bin/python" scripts/check_step.py
  "$HERE/python/bin/python" -m pytest --quiet --numprocesses=auto --maxprocesses=8 "${CORE_TESTS[@]}"
}

oldest() {
  native $OLDEST --resolution lowest-direct
}

newest() {
  native $NEWEST
}

aarch64() {
  # The compilers are for the tests of exported libraries, which skip without them.
  system_packages qemu-user libc6-arm64-cross libc6-dev-arm64-cross gcc-aarch64-linux-gnu g++
  environment linux-aarch64 aarch64-manylinux_2_28 $EMULATED
  qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$HERE/python/bin/python" scripts/check_step.py NEON
}

nehalem() {
  system_packages qemu-user
  environment linux-64 x86_64-manylinux_2_28 $EMULATED
  export OPENBLAS_CORETYPE=Nehalem # The OpenBLAS in NumPy 2.6 takes this CPU for a Haswell, and crashes on import.
  qemu-x86_64 -cpu Nehalem "$HERE/python/bin/python" scripts/check_step.py plain
}

wine_python() {
  wine "$HERE/python/python.exe" "$@" </dev/null 2>&1 | cat # Under Wine, Python can write to a pipe but not to a file.
}

windows() {
  system_packages wine wine64 binutils-mingw-w64-x86-64
  environment win-64 x86_64-pc-windows-msvc $EMULATED "${TEST_TOOLS[@]}"
  export WINEPREFIX=$HERE/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=;ucrtbase=n,b'
  wine winecfg -v win10
  rm -f "$HERE/python/DLLs/_wmi.pyd" # Wine 8 aborts in it, and Python does without.
  # Rust's wheels import one function that Wine 8 lacks. This library forwards it to its older equivalent.
  printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$HERE/random.def"
  x86_64-w64-mingw32-ld --shared --entry 0 "$HERE/random.def" -o "$HERE/python/bcryptprimitives.dll"

  # Wine's drive Z: is the root.
  export WINEPATH=Z:$HERE/python/Library/bin PYTHONPATH="Z:$PWD/src;Z:$HERE/site-packages"
  export CORUNDUM_CACHE_DIR=Z:$CORUNDUM_CACHE_DIR PYTHONPYCACHEPREFIX=Z:$PYTHONPYCACHEPREFIX
  wine_python scripts/check_step.py
  wine_python -m corundum train --model mlp --epochs 1 --force --out "Z:$HERE/run"
  wine_python -m pytest --quiet "${CORE_TESTS[@]}" "${FILE_TESTS[@]}"
}

if [[ $# == 0 || ! "$* " =~ ^((oldest|newest|aarch64|nehalem|windows) )+$ ]]; then
  echo "Name some of: oldest newest aarch64 nehalem windows" >&2
  exit 2
fi
python3 -m venv "$WORK/tools"
"$WORK/tools/bin/python" -m pip install --quiet --disable-pip-version-check 'uv>=0.14,<0.15' # Its options change.
unset PYTHONDONTWRITEBYTECODE # Compiling byte code is slow under an emulator.
for platform in "$@"; do
  (
    echo "== $platform"
    HERE=$WORK/$platform
    export PYTHONPATH=$PWD/src:$HERE/site-packages CORUNDUM_CACHE_DIR=$HERE/cache PYTHONPYCACHEPREFIX=$HERE/bytecode
    "$platform"
  )
done
