# List this after deploy/ under `components` to leave the node's portmap, loopback and bandwidth as they are.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: DaemonSet
      name: kube-flannel-ds
    patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: kube-flannel-ds
      spec:
        template:
          spec:
            initContainers:
              - name: install-cni-plugin
                env: [{ name: FLANNELETTE_PLUGINS, value: flannel }]
