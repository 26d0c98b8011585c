# Required: flannelette's image, with its tag or digest.
image: ""
imagePullSecrets: []

# The controller manager's --cluster-cidr, for each family. Leave a family empty to turn it off.
podCidr: 10.244.0.0/16
podCidrv6: ""
# The Backend of net-conf.json, with any of its options.
backend:
  Type: vxlan
  # Peers on the same link skip the tunnel, for as long as probes prove that this works.
  DirectRouting: true
enableNFTables: false

# flanneld's flags, and further variables in the form of a container's `env`.
args: [--ip-masq, --kube-subnet-mgr]
env: []
# The port of the health checks and the metrics.
healthzPort: 8081

cniBinDir: /opt/cni/bin
cniConfDir: /etc/cni/net.d
# The plugins to replace besides flannel, or [all]. portmap, loopback and bandwidth are always added where absent.
plugins: [portmap, loopback, bandwidth]
cniConf: |
  {
    "name": "cbr0",
    "cniVersion": "0.3.1",
    "plugins": [
      { "type": "flannel", "delegate": { "hairpinMode": true, "isDefaultGateway": true } },
      { "type": "portmap", "capabilities": { "portMappings": true } }
    ]
  }

resources:
  requests: { cpu: 100m, memory: 50Mi }
tolerations:
  - operator: Exists
nodeSelector: {}

# flannelette enforces no NetworkPolicy. This privileged sidecar, the one in flannel's chart, does.
netpol:
  enabled: false
  image: registry.k8s.io/networking/kube-network-policies:v1.0.0
  args: ["--hostname-override=$(MY_NODE_NAME)", --v=2]
