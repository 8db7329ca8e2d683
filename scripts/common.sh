# shellcheck shell=bash
# Shared by the scripts: goes to the project's root, and installs what is missing.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PATH:/usr/sbin
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

# Says what is about to be installed. On a terminal, it asks first.
confirm_installing() {
  echo "About to install $*" >&2
  [[ -t 0 && -t 2 ]] || return 0
  local answer
  read -r -p "Go on? [y/N] " answer || true
  [[ $answer == [yY]* ]] || {
    echo "Nothing was installed." >&2
    exit 1
  }
}

# Installs these Debian packages, or says how.
debian_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    as_root=(sudo)
    # Without a terminal, nobody could type a password.
    [[ -t 0 ]] || as_root+=(-n)
  fi
  confirm_installing "with ${as_root[0]:+sudo }apt-get: ${missing[*]}"
  if ! "${as_root[@]}" apt-get update -qq ||
    ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null; then
    echo "Please install these, as Debian names them: ${missing[*]}" >&2
    exit 1
  fi
}

# Makes sure of a program, from the Debian package of the second argument or else of its own name.
program() {
  command -v "$1" >/dev/null || debian_packages "${2:-$1}"
}

has_node() {
  command -v npm >/dev/null && printf '%s\n' v20.19.0 "$(node --version 2>/dev/null)" | sort --check=quiet --version-sort
}

# Usage: from_conda_forge DESCRIPTION PACKAGE FOLDER
from_conda_forge() {
  local installer
  installer=$(type -P micromamba mamba conda | sed -n 1p || true)
  if [[ -z $installer ]]; then
    echo "Please install $1, or micromamba so that conda-forge's build can be fetched." >&2
    exit 1
  fi
  confirm_installing "$1 from conda-forge into $3"
  rm -rf "$3"
  "$installer" create -y -q --override-channels -c conda-forge "$2" -p "$3" >/dev/null
}

# From conda-forge, because Debian 12's is too old.
install_node() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/nomad-enrich/node
  PATH=$prefix/bin:$PATH
  has_node || from_conda_forge "Node.js 20.19 or later with npm" 'nodejs>=22' "$prefix"
}

# From conda-forge, because llvm-profdata must match the LLVM of rustc.
llvm_tools() {
  local version prefix
  version=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
  prefix=${XDG_CACHE_HOME:-$HOME/.cache}/nomad-enrich/llvm-$version
  PATH=$prefix/bin:/usr/lib/llvm-$version/bin:$PATH
  [[ $(llvm-profdata --version 2>/dev/null) != *"version $version."* ]] || return 0
  from_conda_forge "LLVM $version's tools" "llvm-tools=$version" "$prefix"
}

# Unpacks Debian's package into a folder of our own, because installing it would start a server.
prometheus_tools() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/nomad-enrich/prometheus
  PATH=$PATH:$prefix/usr/bin
  ! { command -v promtool && command -v prometheus; } >/dev/null || return 0
  confirm_installing "Debian's Prometheus into $prefix"
  mkdir -p "$prefix"
  ((EUID != 0)) || apt-get update -qq
  if ! (cd "$prefix" && apt-get download -qq prometheus && { apt-get download -qq promtool || true; }) 2>/dev/null; then
    echo "Please install Prometheus, with promtool." >&2
    exit 1
  fi
  find "$prefix" -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} "$prefix" \; -delete
}

# Those of the folder given, or else of tests/browser.
javascript_tools() {
  local folder=${1:-tests/browser}
  has_node || install_node
  if [[ ! $folder/node_modules/.package-lock.json -nt $folder/package-lock.json ]]; then
    echo "Installing the JavaScript tools into $folder/node_modules" >&2
    npm ci --prefix "$folder" --loglevel=error
  fi
}

client_generators() {
  local folder=tests/clients
  javascript_tools "$folder"
  [[ ! $folder/.venv/bin/openapi-python-client -nt $folder/requirements.txt ]] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || debian_packages python3-venv
  echo "Installing the Python tools into $folder/.venv" >&2
  python3 -m venv --clear "$folder/.venv"
  "$folder/.venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$folder/requirements.txt"
}

browser() {
  javascript_tools
  [[ -n ${CHROMIUM:-} ]] || command -v chromium-browser >/dev/null || program chromium
  [[ -n ${FIREFOX:-} ]] || command -v firefox >/dev/null || program firefox-esr
}

# Makes fuzz/ a package, with the project's versions. fuzz/manifest.toml says why it isn't one in git.
fuzz_package() {
  cp fuzz/manifest.toml fuzz/Cargo.toml
  cp Cargo.lock fuzz/Cargo.lock
}

# Runs benches/system against the static binary that ships, unless NOMAD_ENRICH_BINARY names another.
# The driver itself needs no optimizing.
measure() {
  export NOMAD_ENRICH_DIST=$target/dist
  if [[ -z ${NOMAD_ENRICH_BINARY:-} ]]; then
    scripts/package release "$NOMAD_ENRICH_DIST" >/dev/null
    export NOMAD_ENRICH_BINARY=$target/release/nomad-enrich
  fi
  cargo bench --locked --profile dev --bench system -- "$@"
}
