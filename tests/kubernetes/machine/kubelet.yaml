apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  x509: { clientCAFile: /srv/authority.pem }
  webhook: { enabled: false }
authorization: { mode: AlwaysAllow }
makeIPTablesUtilChains: false
