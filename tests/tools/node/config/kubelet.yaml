apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
clusterDNS: [10.200.0.1]
clusterDomain: cluster.local
# The disk and the swap are the host's, and their state must not decide a run.
evictionHard: {nodefs.available: 100Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
# The kubelet then only reads the kernel's settings.
protectKernelDefaults: true
resolvConf: ""
