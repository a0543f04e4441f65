# Values for tor-controller's own chart. Every balancer of that operator rolls to this image.
onionbalance:
  image:
    # The operator always pulls, so the image must be in a registry.
    repository: registry.example/onionbraid
    # If it is empty, the operator's own version is used.
    tag: "0.3.0"
