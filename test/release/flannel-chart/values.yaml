# The names are those of flannel's chart v0.28. ../stand-in-images.ts makes the plugin's image.
podCidr: 10.244.0.0/16
podCidrv6: ""
# Only the stand-in has this. Before v0.28.6, the config was copied with cp, and flanneld had no probes.
isOlder: false
flannel:
  image: { repository: localhost/flannel, tag: stand-in }
  flannel_cni:
    image: { repository: localhost/flannel-cni-plugin, tag: stand-in }
  args: [--ip-masq, --kube-subnet-mgr]
  cniBinDir: /opt/cni/bin
  cniConfDir: /etc/cni/net.d
  skipCNIConfigInstallation: false
  cniConf: |
    {
      "name": "cbr0",
      "cniVersion": "0.3.1",
      "plugins": [
        { "type": "flannel", "delegate": { "hairpinMode": true, "isDefaultGateway": true } },
        { "type": "portmap", "capabilities": { "portMappings": true } }
      ]
    }
