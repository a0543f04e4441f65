# shellcheck shell=bash
# The folder, the cgroup and the namespaces that scripts/test-deb and scripts/test-compose run in.

# make_stage PARENT: makes the folder $STAGE and a cgroup, which are both removed when the script ends.
make_stage() {
    local cgroups
    cgroups=$(findmnt -nfo TARGET -t cgroup2) || die "this needs a cgroup2 file system, and none is mounted"
    STAGE=$(mktemp -d "$PWD/$1/run.XXXXXX")
    export STAGE
    # Below our own, so that any limit on this shell holds for the test too.
    cgroup=$cgroups$(sed -n 's/^0:://p' /proc/self/cgroup)/onionbraid-${STAGE##*.}
    trap remove_stage EXIT
    mkdir "$cgroup"
}

remove_stage() {
    local job
    for job in $(jobs -rp); do { kill -KILL "$job" && wait "$job"; } 2>/dev/null || true; done
    for _ in {1..100}; do
        [ -d "$cgroup" ] || break
        find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
    rm -rf --one-file-system "$STAGE"
}

# isolate COMMAND...: runs it as the first process of new namespaces. Its end ends every process and mount in them.
isolate() {
    (
        echo "$BASHPID" >"$cgroup/cgroup.procs"
        exec setpriv --pdeathsig KILL unshare --net --mount --cgroup --ipc --pid --fork --kill-child --mount-proc "$@"
    ) &
    wait $!
}

# Within those namespaces, empties /run and /tmp, and shows only our cgroup.
mount_own_folders() {
    mount --no-mtab -t tmpfs -o mode=755 tmpfs /run
    mount -t sysfs -o ro sysfs /sys
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # The private network's files go into /tmp, and so vanish with it. The checkout may lie under /tmp itself.
    mount --no-mtab -t tmpfs tmpfs /tmp
    mount --no-mtab --no-canonicalize --mkdir --rbind . "$PWD"
}
