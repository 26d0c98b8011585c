# List this under `components` to let the metrics DaemonSet see k3s's configs and plugins.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: DaemonSet
      name: flannelette-metrics
    patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: flannelette-metrics
      spec:
        template:
          spec:
            containers:
              - name: metrics
                volumeMounts:
                  - { name: k3s-configs, mountPath: /var/lib/rancher/k3s/agent/etc/cni/net.d, readOnly: true }
                  - { name: k3s-plugins, mountPath: /var/lib/rancher/k3s/data, readOnly: true }
            volumes:
              - { name: k3s-configs, hostPath: { path: /var/lib/rancher/k3s/agent/etc/cni/net.d, type: Directory } }
              - { name: k3s-plugins, hostPath: { path: /var/lib/rancher/k3s/data, type: Directory } }
