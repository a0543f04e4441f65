# A whole site: an application, backends in front of it, and a balancer that finds them. In this folder, run
#   docker compose up --detach --wait --scale backend=5
# docs/compose.md says how to put your own application here, and how to upgrade.
name: onionbraid-site

x-onionbraid: &onionbraid
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
    target: with-tor
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

services:
  # Replace this with your application. The backends reach it as app:8080.
  app:
    image: busybox
    command: [sh, -c, "echo It works. >/tmp/index.html && exec busybox httpd -f -v -p 8080 -h /tmp"]
    user: nobody
    init: true
    restart: unless-stopped
    networks: [site]

  # Each container keeps its own key and tor's data in the unnamed volume that the image declares. Its guards
  # come from the volume that they share, so that a new container has those of an earlier one.
  backend:
    <<: *onionbraid
    entrypoint: [sh, -c, 'exec onionbraid backend --frontend "$$(cat /etc/onionbraid-join/frontend)" "$$@"', sh]
    command:
      - --port=80=app:8080
      - --keep-guards=/var/lib/onionbraid-guards
      - --join-listen=:9037
      - --join-secret-file=/etc/onionbraid-join/join.secret
      - --listen=127.0.0.1:9038
    restart: unless-stopped
    # A backend leaves within its --leave-timeout, which is 110 s.
    stop_grace_period: 120s
    # Compose stops a service before those that it depends on, so the application outlasts the backends.
    depends_on:
      app: {condition: service_started}
      setup: {condition: service_completed_successfully}
    networks: [site, default]
    volumes:
      - ./join:/etc/onionbraid-join:ro
      - backend-guards:/var/lib/onionbraid-guards
    # The image has no curl.
    healthcheck:
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/9038 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && grep -q '^HTTP/1.. 200' <&3
      interval: 5s
      start_period: 10m

  balancer:
    <<: *onionbraid
    command: [--spawn-tor]
    restart: unless-stopped
    # This has Compose stop the balancer first. A balancer never lets go of its last backends, so they would wait out
    # their --leave-timeout.
    depends_on:
      backend: {condition: service_started}
      setup: {condition: service_completed_successfully}
    volumes:
      # Folders, not single files, so that edits are seen.
      - ./config:/etc/onionbraid:ro
      - ./join:/etc/onionbraid-join:ro
      - balancer-data:/var/lib/onionbraid
    healthcheck:
      test: [CMD, onionbraid, status]
      interval: 5s
      start_period: 10m

  # It fills ./config and ./join at the first start, and needs root to give them to the image's user.
  setup:
    <<: *onionbraid
    entrypoint: [sh, /setup]
    command: []
    user: root
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    volumes:
      - ./setup:/setup:ro
      - ./config:/etc/onionbraid
      - ./join:/etc/onionbraid-join
      - balancer-data:/var/lib/onionbraid

networks:
  # It has no route out, so the application cannot give away this machine's address.
  site:
    internal: true

volumes:
  backend-guards:
  balancer-data:
