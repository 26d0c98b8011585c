# What the patch relies on in the stock kube-flannel manifest: the names of the containers and volumes, and their paths.
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: kube-flannel-ds, namespace: kube-flannel }
spec:
  template:
    spec:
      hostNetwork: true
      initContainers:
        - name: install-cni-plugin
          image: flannel-cni-plugin
          command: [cp]
          args: [-f, /flannel, /opt/cni/bin/flannel]
          volumeMounts: [{ name: cni-plugin, mountPath: /opt/cni/bin }]
        - name: install-cni
          image: flannel
          command: [cp]
          args: [-f, /etc/kube-flannel/cni-conf.json, /etc/cni/net.d/10-flannel.conflist]
          volumeMounts: [{ name: cni, mountPath: /etc/cni/net.d }, { name: flannel-cfg, mountPath: /etc/kube-flannel/ }]
      containers:
        - { name: kube-flannel, image: flannel }
      volumes:
        - { name: cni-plugin, hostPath: { path: /opt/cni/bin } }
        - { name: cni, hostPath: { path: /etc/cni/net.d } }
        - { name: flannel-cfg, configMap: { name: kube-flannel-cfg } }
