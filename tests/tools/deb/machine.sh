# shellcheck shell=bash
# What a scenario works with: machines that boot under systemd, and checks on what commands do in them.
#
# A check that fails is reported and the scenario goes on, so that one run shows every fault.
# Each machine has the stage's `share` folder as /mnt: the packages, the binary and the private network's files.
set -uo pipefail

network=$STAGE/share/network
declare -A init_of
failures=0
trap 'exit $((failures > 0 || $? > 0))' EXIT

# boot NAME: starts a copy of the clean root, and makes it the machine that commands run on.
boot() {
    local folder=$STAGE/$1 nspawn
    machine=$1
    mkdir -m 755 "$folder" "$folder"/{changes,work,root} "/sys/fs/cgroup/$1"
    mount --no-mtab -t overlay overlay "$folder/root" \
        -o "lowerdir=$CLEAN_ROOT,upperdir=$folder/changes,workdir=$folder/work" || exit
    echo "$1" >"$folder/root/etc/hostname"
    echo "127.0.0.1 localhost $1" >"$folder/root/etc/hosts"
    confine_tor "$folder/root"
    (
        echo "$BASHPID" >"/sys/fs/cgroup/$1/cgroup.procs"
        exec setsid systemd-nspawn --quiet --boot --keep-unit --register=no --resolv-conf=off --link-journal=no \
            --console=read-only --machine="$1" --directory="$folder/root" --bind-ro="$STAGE/share:/mnt"
    ) </dev/null &>"$folder/console" &
    nspawn=$!
    # shellcheck disable=SC2317 # It is called by `within`.
    has_booted() {
        init_of[$machine]=$(pgrep --parent "$nspawn" --exact systemd) &&
            [[ $(run systemctl is-system-running 2>&1) =~ ^(running|degraded)$ ]]
    }
    within 120 has_booted || { echo "FAIL  $1 does not boot" && tail "$folder/console" && exit 1; }
}

# Gives the private network's authorities to Debian's tor.service, and to any tor that is started from the PATH.
confine_tor() {
    local options=() name value
    { cat "$network/torrc" && echo 'SocksPort 0'; } >>"$1/etc/tor/torrc"
    while read -r name value; do options+=("--$name" "$value"); done <"$network/torrc"
    printf '#!/bin/sh\nexec /usr/bin/tor "$@" %s\n' "${options[*]@Q}" | install /dev/stdin "$1/usr/local/bin/tor"
}

# run COMMAND...: as root, in root's empty home folder.
run() {
    nsenter --target "${init_of[$machine]}" --all env --ignore-environment --chdir=/root HOME=/root LANG=C.UTF-8 \
        PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive "$@" </dev/null
}

# shell LINES: as root, stopping at the first command that fails.
shell() { run bash -e -o pipefail -c "$1"; }

# as_operator LINES: as a user who has sudo, in that user's home folder.
as_operator() { run runuser --login keeper --command "set -e"$'\n'"$1"; }

# block PAGE HEADING [N]: prints the first or Nth block of shell commands under that heading of a page in docs/.
block() {
    awk -v heading="$2" -v wanted="${3:-1}" '
        /^```/ { in_block = !in_block; printing = in_block && here && $0 == "```sh" && ++count == wanted; next }
        !in_block && /^#+ / { here = substr($0, index($0, " ") + 1) == heading }
        printing { print; found = 1 }
        END { if (!found) print "echo the page has no such block; false" }
    ' "docs/$1"
}

# within SECONDS COMMAND...: tries it until it succeeds, and prints what the last try printed if it never does.
within() {
    local deadline=$((SECONDS + $1)) printed=$STAGE/$BASHPID.try
    until "${@:2}" &>"$printed"; do
        [ $SECONDS -lt $deadline ] || { cat "$printed" && return 1; }
        sleep 0.5
    done
}

# check CLAIM COMMAND...: reports whether it succeeds, and leaves what it printed in $output.
check() {
    if output=$("${@:2}" 2>&1); then
        printf 'ok    %s (%s s)\n' "$1" $SECONDS
        return
    fi
    failures=$((failures + 1))
    printf 'FAIL  %s\n' "$1"
    { tail -n 20 <<<"$output" && run journalctl --quiet --unit onionbraid --lines 8; } | sed 's/^/        /'
}

# require CLAIM COMMAND...: a check without which the rest would only wait in vain.
require() {
    local before=$failures
    check "$@"
    [ $failures -eq "$before" ] || exit
}

fails() { ! "$@"; }

# prints PATTERN COMMAND...: whether its output has a line that fits, whatever its exit code.
prints() {
    local printed
    printed=$("${@:2}" 2>&1)
    printf '%s\n' "$printed"
    grep --quiet --extended-regexp -- "$1" <<<"$printed"
}

# Whether the command of the last check printed such a line.
printed() { prints "$1" echo "$output"; }

property() { run systemctl show onionbraid --value --property "$1"; }
has_processes() { prints . run find /proc -maxdepth 1 -user "$1"; }
unit_has() { prints "^$2" property "$1"; }

install_package() { run dpkg --install "/mnt/$1.deb"; }

# configure FRONTEND: gives the package's service that frontend of the private network.
configure() {
    shell "install -m 600 -o onionbraid /mnt/network/$1.key /etc/onionbraid/frontend.key
        { printf 'services:\n- key: frontend.key\n  instances:\n'
          awk '{ print \"  - {name: web\" NR \", address: \" \$1 \"}\" }' /mnt/network/backends
        } >/etc/onionbraid/config.yaml"
}

break_config() { shell "sed -i '1i [broken' /etc/onionbraid/config.yaml"; }
mend_config() { shell "sed -i '/^.broken/d' /etc/onionbraid/config.yaml"; }

await_network() {
    within 200 test -f "$network/socks-port" || { echo "FAIL  the private network does not come up" && exit 1; }
}

is_healthy() { within 90 run onionbraid status; }

# serves ADDRESS PATTERN: whether a client of the private network gets such a page.
serves() {
    within 90 prints "$2" run curl --silent --show-error --max-time 15 \
        --socks5-hostname "127.0.0.1:$(<"$network/socks-port")" "http://$1/"
}
