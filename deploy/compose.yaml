# Put config.yaml and the key in deploy/config, readable by uid 1001, and run
#   docker compose -f deploy/compose.yaml up --build
services:
  onionbraid:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: with-tor
    command: ["--spawn-tor", "--listen", ":9036"]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ports: ["127.0.0.1:9036:9036"]
    tmpfs: [/tmp]
    volumes:
      # The folder, not single files, so that edits are seen.
      - ./config:/etc/onionbraid:ro
      - tor-data:/var/lib/onionbraid
    healthcheck:
      test: [CMD, onionbraid, status]
      start_period: 3m

volumes:
  tor-data:
