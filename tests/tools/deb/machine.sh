# shellcheck shell=bash
# Machines that boot under systemd, for a scenario to run commands in.
#
# Each machine has the stage's `share` folder as /mnt: the packages, the binary and the private network's files.
# shellcheck source=tests/tools/deb/checks.sh
. tests/tools/deb/checks.sh
# shellcheck source=tests/tools/deb/visitors.sh
. tests/tools/deb/visitors.sh

declare -A init_of
# The service that a scenario is asking about.
unit=onionbraid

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
    { cat "$network/torrc" && echo 'SocksPort 0'; } >>"$1/etc/tor/torrc"
    confined_tor | install /dev/stdin "$1/usr/local/bin/tor"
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

home_of() { echo "$STAGE/$1/root/home/keeper"; }

# open_terminal COMMAND: leaves it running for the operator. A machine has one terminal.
open_terminal() {
    {
        as_operator "echo \$\$ >terminal.pid && exec $1"
        echo $? >"$STAGE/$machine/terminal.status"
    } &>"$STAGE/$machine/terminal" &
}

# press_ctrl_c SECONDS: whether the terminal's command then exits 0 within that time.
press_ctrl_c() {
    shell "kill -INT $(<"$(home_of "$machine")/terminal.pid")"
    within "$1" test -s "$STAGE/$machine/terminal.status" && prints '^0$' cat "$STAGE/$machine/terminal.status"
}

recent_log() {
    tail -n 8 "$STAGE/$machine/terminal" 2>/dev/null
    run journalctl --quiet --unit 'onionbraid*' --lines 8
}

property() { run systemctl show "$unit" --value --property "$1"; }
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

is_healthy() { within 90 run onionbraid status; }
