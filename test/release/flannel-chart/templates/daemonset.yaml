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
      serviceAccountName: flannel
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
          command: {{ if .Values.isOlder }}[cp, -f]{{ else }}[/opt/bin/install-conf]{{ end }}
          args: [/etc/kube-flannel/cni-conf.json, /etc/cni/net.d/10-flannel.conflist]
          volumeMounts: [{ name: cni, mountPath: /etc/cni/net.d }, { name: flannel-cfg, mountPath: /etc/kube-flannel/ }]
        {{- end }}
      containers:
        - name: kube-flannel
          image: "{{ $flannel.image.repository }}:{{ $flannel.image.tag }}"
          command: [/opt/bin/flanneld]
          {{- if .Values.isOlder }}
          args: {{ toJson $flannel.args }}
          {{- else }}
          args: {{ toJson (append $flannel.args "--healthz-port=8081") }}
          livenessProbe: { httpGet: { path: /healthz, port: 8081 }, initialDelaySeconds: 10, periodSeconds: 30 }
          readinessProbe: { httpGet: { path: /readyz, port: 8081 }, periodSeconds: 2 }
          {{- end }}
          securityContext: { capabilities: { add: [NET_ADMIN, NET_RAW] } }
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
          volumeMounts:
            - { name: run, mountPath: /run/flannel }
            - { name: flannel-cfg, mountPath: /etc/kube-flannel/ }
            - { name: xtables-lock, mountPath: /run/xtables.lock }
      volumes:
        - { name: run, hostPath: { path: /run/flannel } }
        - { name: xtables-lock, hostPath: { path: /run/xtables.lock, type: FileOrCreate } }
        - { name: cni-plugin, hostPath: { path: {{ quote $flannel.cniBinDir }} } }
        - { name: cni, hostPath: { path: {{ quote $flannel.cniConfDir }} } }
        - { name: flannel-cfg, configMap: { name: kube-flannel-cfg } }
