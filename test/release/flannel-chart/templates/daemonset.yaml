{{- $flannel := .Values.flannel -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: kube-flannel-ds, namespace: {{ .Release.Namespace }} }
spec:
  selector:
    matchLabels: { app: flannel }
  template:
    metadata:
      labels: { app: flannel }
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      # sleep ignores SIGTERM as a container's first process.
      terminationGracePeriodSeconds: 1
      tolerations: [{ operator: Exists }]
      initContainers:
        - name: install-cni-plugin
          image: "{{ $flannel.flannel_cni.image.repository }}:{{ $flannel.flannel_cni.image.tag }}"
          command: [cp]
          args: [-f, /flannel, /opt/cni/bin/flannel]
          volumeMounts: [{ name: cni-plugin, mountPath: /opt/cni/bin }]
        {{- if not $flannel.skipCNIConfigInstallation }}
        - name: install-cni
          image: "{{ $flannel.image.repository }}:{{ $flannel.image.tag }}"
          command: [cp]
          args: [-f, /etc/kube-flannel/cni-conf.json, /etc/cni/net.d/10-flannel.conflist]
          volumeMounts: [{ name: cni, mountPath: /etc/cni/net.d }, { name: flannel-cfg, mountPath: /etc/kube-flannel/ }]
        {{- end }}
      containers:
        # The test does flanneld's work.
        - name: kube-flannel
          image: "{{ $flannel.image.repository }}:{{ $flannel.image.tag }}"
          command: [sleep, "2147483647"]
      volumes:
        - { name: cni-plugin, hostPath: { path: {{ quote $flannel.cniBinDir }} } }
        - { name: cni, hostPath: { path: {{ quote $flannel.cniConfDir }} } }
        - { name: flannel-cfg, configMap: { name: kube-flannel-cfg } }
