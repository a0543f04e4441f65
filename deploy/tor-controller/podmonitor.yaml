# For the OnionBalancedService `shop`. The operator declares no container ports, so the address is rewritten.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: shop-onionbraid
spec:
  selector:
    matchLabels:
      controller: shop
      app: shop-tor-svc
  podMetricsEndpoints:
    - path: /metrics
      relabelings:
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name]
          regex: onionbalance
        - sourceLabels: [__meta_kubernetes_pod_ip]
          regex: ([0-9.]+)
          replacement: $1:9036
          targetLabel: __address__
        - sourceLabels: [__meta_kubernetes_pod_ip]
          regex: (.*:.*)
          replacement: "[$1]:9036"
          targetLabel: __address__
