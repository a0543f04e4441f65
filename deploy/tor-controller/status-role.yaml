# Lets the balancer of `shop` keep the ConfigMap `shop-onion`. The operator overwrites its own Role, so this
# one has another name. Server-side apply names the object, so `create` can be limited to it too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shop-onionbraid-status
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [shop-onion]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shop-onionbraid-status
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shop-onionbraid-status
subjects:
  - kind: ServiceAccount
    name: shop-tor-sa
