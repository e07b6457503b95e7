# Paths and installers that the CI scripts share. Source it from the repository's root.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tenrec
yardsticks=../shared/acceptance
release=$(realpath -m "${CARGO_TARGET_DIR:-target}/release")
library=$release/libtensorflow.so
tenrec=$release/tenrec

# Announces a stage, so that a log shows where the time went.
stage() {
  printf '\n== %d:%02d %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$1"
}

# Installs the Debian packages that are missing.
debian_packages() {
  local missing=() sudo=
  for package; do
    dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Unpacks the Debian packages that follow into the folder $1, without installing them.
debian_files() {
  local root=$1 sudo=
  shift
  [ ! -d "$root" ] || return 0
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq
  mkdir -p "$root.partial"
  (cd "$root.partial" && apt-get download -qq "$@" && for file in *.deb; do dpkg -x "$file" .; done && rm ./*.deb)
  mv "$root.partial" "$root"
}

# Prints a Python in the environment $1, with the packages that follow.
python_with() {
  local root=$cache/$1
  shift
  if [ "$(cat "$root/installed" 2>/dev/null)" != "$*" ]; then
    python3 -m venv "$root" >&2
    "$root/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2 || return
    echo "$*" >"$root/installed"
  fi
  echo "$root/bin/python"
}

# Prints the folder of a conda-forge environment $1, with the packages that follow.
conda_with() {
  local root=$cache/$1
  shift
  [ -d "$root/conda-meta" ] ||
    micromamba create --quiet --yes --prefix "$root" --channel conda-forge "$@" >&2 || return
  echo "$root"
}

# Prints the folder that holds version $2 of the Cargo tool $1.
cargo_tool() {
  local root=$cache/$1-$2
  [ -x "$root/bin/$1" ] || cargo install --quiet --debug --locked --root "$root" "$1" --version "$2" >&2 || return
  echo "$root/bin"
}

# Runs cargo for the target $1, with rustup's standard library if it can get one, else conda-forge's.
cross_cargo() {
  local target=$1 toolchain
  shift
  if [ ! -d "$cache/rust-$target" ] && timeout 120 rustup target add "$target" 2>/dev/null; then
    CARGO_BUILD_TARGET=$target cargo "$@"
    return
  fi
  toolchain=$(conda_with "rust-$target" rust=1.96.0 "rust-std-$target=1.96.0") || return
  PATH=$toolchain/bin:$PATH CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/cross CARGO_BUILD_TARGET=$target \
    CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=gcc cargo "$@"
}

wasm_cargo() {
  CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS=-Ctarget-feature=+simd128 cross_cargo wasm32-unknown-unknown "$@"
}

# The same with threads, for which only a standard library that is built here has atomics.
wasm_threads_cargo() {
  local flags=-Ctarget-feature=+simd128,+atomics toolchain
  for flag in --shared-memory --import-memory --max-memory=4294967296 --export=__{wasm_init_tls,tls_size,tls_align,tls_base}; do
    flags+=" -Clink-arg=$flag"
  done
  if [ ! -d "$(rustc --print sysroot)/lib/rustlib/src" ] && ! timeout 120 rustup component add rust-src 2>/dev/null; then
    toolchain=$(conda_with rust-src rust=1.96.0 rust-src=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0)/bin: || return
  fi
  PATH=${toolchain:-}$PATH RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/threads \
    CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS=$flags CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=gcc \
    cargo "$@" --target wasm32-unknown-unknown -Zbuild-std=std,panic_abort --features parking_lot/nightly
}
