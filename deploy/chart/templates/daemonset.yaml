{{- $image := required "name the image, as in --set image=REGISTRY/flannelette:TAG" .Values.image | quote }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-flannel-ds
  namespace: {{ .Release.Namespace }}
  labels: { app: flannel, tier: node }
spec:
  selector:
    matchLabels: { app: flannel }
  template:
    metadata:
      labels: { app: flannel, tier: node }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ int .Values.healthzPort | quote }}
        # The configs are read at start, so a change has to replace the pods.
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      serviceAccountName: flannel
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: kubernetes.io/os, operator: In, values: [linux] }
                  - { key: kubernetes.io/arch, operator: In, values: [amd64, arm64] }
      initContainers:
        - name: install-cni-plugin
          image: {{ $image }}
          command: [cp]
          args: [-f, /flannel, /opt/cni/bin/flannel]
          env:
            - name: FLANNELETTE_PLUGINS
              value: {{ join "," .Values.plugins | default "flannel" | quote }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            capabilities:
              drop: [ALL]
              # Some installers leave the plugins and their directory to a user other than root.
              add: [DAC_OVERRIDE, FOWNER]
          volumeMounts:
            - { name: cni-plugin, mountPath: /opt/cni/bin }
            - { name: cni, mountPath: /etc/cni/net.d, readOnly: true }
      containers:
        - name: kube-flannel
          image: {{ $image }}
          command: [/opt/bin/flanneld]
          args:
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
            - --healthz-port={{ int .Values.healthzPort }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            # By these, `flannelette status` finds the pod, and so can tell that a report is a dead daemon's.
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            # Repairs need the host's view of /proc/sys. A pod's own is read-only, and under LXD has another boot id.
            - name: FLANNELETTE_HOST_PROC
              value: /host/proc
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: healthz
              containerPort: {{ int .Values.healthzPort }}
          # A CNI config makes the node Ready, so it is installed last. The kubelet repeats this command until flanneld
          # has written subnet.env, which may take as long as the node has no podCIDR.
          startupProbe:
            exec:
              command:
                - cp
                - --after=/run/flannel/subnet.env
                - /etc/kube-flannel/cni-conf.json
                - /etc/cni/net.d/10-flannel.conflist
            periodSeconds: 2
            timeoutSeconds: 30
            failureThreshold: 1000000
          livenessProbe:
            httpGet: { path: /healthz, port: healthz }
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: healthz }
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            capabilities:
              drop: [ALL]
              # The probes and iptables-legacy need NET_RAW, and a config directory that is not root's needs DAC_OVERRIDE.
              add: [NET_ADMIN, NET_RAW, DAC_OVERRIDE]
          volumeMounts:
            - { name: run, mountPath: /run/flannel }
            - { name: cni, mountPath: /etc/cni/net.d }
            - { name: flannel-cfg, mountPath: /etc/kube-flannel, readOnly: true }
            - { name: xtables-lock, mountPath: /run/xtables.lock }
            # From these a node starts without the API, and the daemon repairs and inspects the pods' networks.
            - { name: state, mountPath: /var/lib/flannelette }
            - { name: leases, mountPath: /var/lib/cni }
            - { name: host-ports, mountPath: /run/flannelette }
            - { name: cni-plugin, mountPath: /opt/cni/bin, readOnly: true }
            - { name: sysctls, mountPath: /host/proc/sys/net }
            - { name: boot-id, mountPath: /host/proc/sys/kernel/random/boot_id, readOnly: true }
        {{- if .Values.netpol.enabled }}
        - name: kube-network-policies
          image: {{ quote .Values.netpol.image }}
          command: [/bin/netpol]
          args: {{- toYaml .Values.netpol.args | nindent 12 }}
          env:
            - name: MY_NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
          resources:
            requests: { cpu: 100m, memory: 50Mi }
          securityContext: { privileged: true }
          volumeMounts:
            - { name: lib-modules, mountPath: /lib/modules, readOnly: true }
        {{- end }}
      volumes:
        - name: run
          hostPath: { path: /run/flannel, type: DirectoryOrCreate }
        - name: cni-plugin
          hostPath: { path: {{ quote .Values.cniBinDir }}, type: DirectoryOrCreate }
        - name: cni
          hostPath: { path: {{ quote .Values.cniConfDir }}, type: DirectoryOrCreate }
        - name: flannel-cfg
          configMap: { name: kube-flannel-cfg }
        - name: xtables-lock
          hostPath: { path: /run/xtables.lock, type: FileOrCreate }
        - name: state
          hostPath: { path: /var/lib/flannelette, type: DirectoryOrCreate }
        - name: leases
          hostPath: { path: /var/lib/cni, type: DirectoryOrCreate }
        - name: host-ports
          hostPath: { path: /run/flannelette, type: DirectoryOrCreate }
        - name: sysctls
          hostPath: { path: /proc/sys/net, type: Directory }
        - name: boot-id
          hostPath: { path: /proc/sys/kernel/random/boot_id, type: File }
        {{- if .Values.netpol.enabled }}
        - name: lib-modules
          hostPath: { path: /lib/modules }
        {{- end }}
