apiVersion: v2
name: onionbraid
description: Spreads one Tor onion address over many servers
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
