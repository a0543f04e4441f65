# shellcheck shell=bash
# Shared by the scripts here: moves to the project's root and gets missing tools.
#
# Debian packages are unpacked under target/tools, not installed. That needs no root, and no package gets to
# start or enable a system service.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1
tools=$PWD/target/tools
PATH=$tools/bin:$PATH
# Where cargo puts each profile's folder.
# shellcheck disable=SC2034 # The scripts use it.
built=${CARGO_TARGET_DIR:-target}${CARGO_BUILD_TARGET:+/$CARGO_BUILD_TARGET}

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

# apt-get with package lists and a cache of its own.
private_apt() {
    apt-get -qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" \
        -o "Dir::State::Lists=$tools/apt/lists" -o "Dir::Cache=$tools/apt/cache" "$@"
}

# unpack PACKAGE: downloads it, and those of its dependencies that are not installed.
unpack() {
    local archives=$tools/apt/cache/archives deb
    have apt-get && mkdir -p "$tools/bin" "$tools/apt/lists/partial" "$archives/partial" || return 1
    if [ -z "${apt_is_fresh:-}" ]; then
        # One unreachable source fails the update, though the others may well have the package.
        private_apt update || true
        apt_is_fresh=1
    fi
    private_apt install -y --download-only --reinstall --no-install-recommends "$1" >/dev/null || return 1
    for deb in "$archives"/*.deb; do
        dpkg-deb -x "$deb" "$tools/root" && rm "$deb" || return 1
    done
}

# need PACKAGE PROGRAM...: makes sure that each program is on PATH.
need() {
    local package=$1 program missing=()
    shift
    for program; do have "$program" || missing+=("$program"); done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "getting $package"
    unpack "$package" || die "cannot get ${missing[*]}; install the package '$package' and run this again"
    local libraries file
    libraries=$(find "$tools/root" -name 'lib*.so*' -printf '%h\n' | sort -u | paste -sd:)
    for program in "${missing[@]}"; do
        file=$tools/root/usr/bin/$program
        [ -x "$file" ] || file=$tools/root/usr/sbin/$program
        [ -x "$file" ] || die "the package '$package' has no $program; install it by hand"
        printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
            "$libraries" "$file" >"$tools/bin/$program"
        chmod +x "$tools/bin/$program"
    done
}

need_rust() {
    have cargo || die "cargo is not on PATH; install Rust 1.95 or later from https://rustup.rs"
    have cc || die "the build needs a C compiler; install the package 'build-essential' and run this again"
}

# The reference for the compatibility tests, in a virtual environment of its own.
need_onionbalance() {
    local venv=$tools/onionbalance
    [ "$("$tools/bin/onionbalance" --version 2>/dev/null)" != "onionbalance 0.2.4" ] || return 0
    say "getting onionbalance"
    have python3 || die "the compatibility tests need Python; install the package 'python3' and run this again"
    # Debian's Python cannot put pip in an environment unless python3-venv is installed.
    python3 -m venv --clear "$venv" >/dev/null 2>&1 ||
        { python3 -m venv --clear --without-pip "$venv" && unpack python3-pip-whl; } ||
        die "cannot make a Python environment; install the package 'python3-venv' and run this again"
    pip_install onionbalance==0.2.4 || die "cannot get onionbalance 0.2.4 with pip"
    mkdir -p "$tools/bin"
    ln -sf "$venv/bin/onionbalance" "$venv/bin/onionbalance-config" "$tools/bin"
}

pip_install() {
    local pip=(-m pip)
    [ -x "$tools/onionbalance/bin/pip" ] || pip=("$(find "$tools/root" -name 'pip-*.whl' | head -n 1)/pip")
    "$tools/onionbalance/bin/python" "${pip[@]}" install --quiet "$@"
}

# The linters for the one Python script. They go beside onionbalance, which it imports.
need_python_linters() {
    need_onionbalance
    [ -x "$tools/onionbalance/bin/mypy" ] || pip_install ruff mypy || die "cannot get ruff and mypy with pip"
    ln -sf "$tools/onionbalance/bin/ruff" "$tools/onionbalance/bin/mypy" "$tools/bin"
}

need_cargo_deny() {
    ! have cargo-deny || return 0
    say "getting cargo-deny"
    if have micromamba && micromamba create --quiet --yes --prefix "$tools/deny" --channel conda-forge cargo-deny >&2; then
        ln -sf "$tools/deny/bin/cargo-deny" "$tools/bin"
    else
        cargo install --quiet --locked --debug --root "$tools" cargo-deny
    fi
}

# A real API server and its clients. Returns 1 if they cannot be had.
get_kubernetes() {
    local program packages=()
    have etcd || (need etcd-server etcd) || return 1
    have kube-apiserver || packages+=(kubernetes-server)
    have kubectl || packages+=(kubernetes-client)
    have helm || packages+=(kubernetes-helm)
    [ ${#packages[@]} -gt 0 ] || return 0
    say "getting ${packages[*]}"
    have micromamba && rm -rf "$tools/conda" &&
        micromamba create --quiet --yes --prefix "$tools/conda" --channel conda-forge "${packages[@]}" >&2 || return 1
    mkdir -p "$tools/bin"
    for program in kube-apiserver kubectl helm; do
        have "$program" || ln -sf "$tools/conda/bin/$program" "$tools/bin"
    done
}

# debian FOLDER MMDEBSTRAP-OPTION...: makes a Debian 12, and starts no service in it. The folder appears only when it is
# whole. DEBIAN_MIRROR names another mirror than mmdebstrap's default.
debian() {
    mkdir -p "$(dirname "$1")"
    rm -rf --one-file-system "$1.new"
    unshare --mount mmdebstrap --quiet --mode=root "${@:2}" bookworm "$1.new" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
    : >"$1.new/etc/resolv.conf"
    mv "$1.new" "$1"
}

# An unpacked buildah would not find its libraries, since it runs itself again with an empty environment.
need_buildah() {
    have buildah || { apt-get -qq update; apt-get -qq install -y --no-install-recommends buildah >/dev/null; } ||
        die "install the package 'buildah' and run this again"
}
