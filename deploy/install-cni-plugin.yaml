# The stock container of this name copies upstream's plugin over ours each time the pod starts.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-flannel-ds
spec:
  template:
    spec:
      initContainers:
        - name: install-cni-plugin
          # A placeholder: give the real name under `images` in your kustomization.
          image: flannelette
          command: [/flannelette]
          # The next init container writes the config, from the ConfigMap.
          args: [install, --no-config, "--plugins=portmap,loopback,bandwidth"]
          env:
            # A plugin that does not fit on the disk then does not keep flanneld from starting.
            - name: FLANNELETTE_INIT_CONTAINER
              value: "1"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: cni-plugin
              mountPath: /opt/cni/bin
            # Only to warn of a config that would win over flannel's.
            - name: cni
              mountPath: /etc/cni/net.d
              readOnly: true
