# Makes the stock kube-flannel DaemonSet install flannelette. List this directory under `components`: see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: install-cni-plugin.yaml
    # Without a namespace, since some clusters keep the DaemonSet in kube-system.
    target:
      kind: DaemonSet
      name: kube-flannel-ds
