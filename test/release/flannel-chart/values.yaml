# The names are those of flannel's chart v0.28. ../stand-in-images.ts makes the images.
flannel:
  image: { repository: localhost/flannel, tag: stand-in }
  flannel_cni:
    image: { repository: localhost/flannel-cni-plugin, tag: stand-in }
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
