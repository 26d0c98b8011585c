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
          # This is the stock command, so that setting upstream's image again is a rollback that works.
          command: [cp]
          args: [-f, /flannel, /opt/cni/bin/flannel]
          env:
            # Besides flannel, which has bridge and host-local built in. The node's files of those names stay.
            - name: FLANNELETTE_PLUGINS
              value: portmap,loopback,bandwidth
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
