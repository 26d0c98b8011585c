# List this after deploy/ under `components` to replace the node's bridge and host-local too.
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
                env: [{ name: FLANNELETTE_PLUGINS, value: all }]
