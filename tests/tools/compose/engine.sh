# shellcheck shell=bash
# A Docker Engine of the test's own, and stand-ins for the images that it cannot pull.

# Where containers reach the private network's relays.
relays=10.77.0.1
checkout=$STAGE/checkout

# Keeps the engine from the host's files and kernel settings. Those under /proc/sys/net are the namespace's.
confine() {
    mount_own_folders
    for folder in /opt /var/lib; do mount --no-mtab -t tmpfs -o mode=755 tmpfs $folder; done
    mount --bind -o ro /proc/sys /proc/sys
    mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,rw /proc/sys/net
    mkdir "$STAGE"/{etc,etc-work}
    mount -t overlay overlay -o "lowerdir=/etc,upperdir=$STAGE/etc,workdir=$STAGE/etc-work" /etc
    rm -rf /etc/docker /etc/resolv.conf
    echo "nameserver $relays" >/etc/resolv.conf
    ip link set lo up
    ip address add $relays/32 dev lo
}

start_engine() {
    unset "${!DOCKER_@}" "${!COMPOSE_@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
    # BuildKit would need another plugin.
    export DOCKER_HOST=unix://$STAGE/docker.sock DOCKER_CONFIG=$STAGE/client DOCKER_BUILDKIT=0
    mkdir -p "$DOCKER_CONFIG/cli-plugins"
    ln -s "$(command -v docker-compose)" "$DOCKER_CONFIG/cli-plugins/"
    dockerd --host "$DOCKER_HOST" --data-root "$STAGE/docker" --exec-opt native.cgroupdriver=cgroupfs \
        &>"$STAGE/dockerd.log" &
}

engine_answers() { docker version || { tail "$STAGE/dockerd.log" && false; }; }

# make_base_images TAR: one Debian stands for each image. Its tor knows only the private network, and its apt no source.
make_base_images() {
    local name
    mkdir "$STAGE/base"
    confined_tor | install /dev/stdin "$STAGE/base/tor"
    docker import "$1" bookworm &&
        docker build --tag base --file - "$STAGE/base" <<END || return
FROM bookworm
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
COPY tor /usr/local/bin/
RUN : >/etc/apt/sources.list
END
    for name in rust:1.95-bookworm debian:bookworm-slim busybox; do docker tag base $name; done
}

# Makes a checkout whose build stage takes the binary that has been built outside.
make_checkout() {
    install -D -t "$checkout/deploy/compose-joining" deploy/compose-joining/{compose.yaml,setup}
    cp deploy/{Dockerfile,compose.yaml} "$checkout/deploy"
    cp .dockerignore "$checkout"
    install -D "$STAGE/onionbraid" "$checkout/src/onionbraid"
    # shellcheck disable=SC2016 # It is the script's own argument.
    printf '#!/bin/sh\ninstall -D src/onionbraid "$1/usr/bin/onionbraid"\n' |
        install -D /dev/stdin "$checkout/scripts/build-static"
}
