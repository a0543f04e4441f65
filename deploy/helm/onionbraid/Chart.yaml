apiVersion: v2
name: onionbraid
description: Spreads one Tor onion address over many servers
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.25.0-0"
