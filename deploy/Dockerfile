# Build from the project's root:
#   docker build -f deploy/Dockerfile -t onionbraid .
#   docker build -f deploy/Dockerfile -t onionbraid:tor --target with-tor .
# scripts/release brings its own binary and its own Debian with tor, in place of the first two stages.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN scripts/build-static /rootfs

FROM debian:bookworm-slim AS tor
RUN apt-get update \
    && apt-get install -y --no-install-recommends tor \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 1001 -g 1001 -m 700 /var/lib/onionbraid /var/lib/onionbraid-guards

# For --spawn-tor, and as the chart's tor sidecar.
FROM tor AS with-tor
COPY --from=build /rootfs/usr/bin/onionbraid /usr/bin/onionbraid
ENV HOME=/ ONIONBALANCE_CONFIG=/etc/onionbraid/config.yaml ONIONBRAID_TOR_DATA=/var/lib/onionbraid/tor-data
VOLUME /var/lib/onionbraid
USER 1001:1001
ENTRYPOINT ["/usr/bin/onionbraid"]
CMD ["--spawn-tor"]

FROM scratch AS final
COPY --from=build /rootfs/ /
ENV HOME=/ PATH=/usr/bin ONIONBALANCE_CONFIG=/etc/onionbraid/config.yaml
EXPOSE 9036
# Numeric, so that runAsNonRoot can check it.
USER 1001:1001
ENTRYPOINT ["/usr/bin/onionbraid"]
