# The whole pod network of a new cluster: see docs/install.md. The image `flannelette` is a placeholder, and `Network`
# has to be the controller manager's --cluster-cidr. The objects have upstream's names, and are those of ../chart.
apiVersion: v1
kind: Namespace
metadata:
  name: kube-flannel
  labels:
    # No stricter level admits a pod with the host's network.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flannel
  namespace: kube-flannel
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flannel
rules:
  - { apiGroups: [""], resources: [pods], verbs: [get] }
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch] }
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flannel
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flannel }
subjects:
  - kind: ServiceAccount
    name: flannel
    namespace: kube-flannel
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-flannel-cfg
  namespace: kube-flannel
data:
  cni-conf.json: |
    {
      "name": "cbr0",
      "cniVersion": "0.3.1",
      "plugins": [
        { "type": "flannel", "delegate": { "hairpinMode": true, "isDefaultGateway": true } },
        { "type": "portmap", "capabilities": { "portMappings": true } }
      ]
    }
  net-conf.json: |
    {
      "Backend": {
        "DirectRouting": true,
        "Type": "vxlan"
      },
      "EnableNFTables": false,
      "Network": "10.244.0.0/16"
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-flannel-ds
  namespace: kube-flannel
  labels: { app: flannel, tier: node }
spec:
  selector:
    matchLabels: { app: flannel }
  template:
    metadata:
      labels: { app: flannel, tier: node }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      serviceAccountName: flannel
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: kubernetes.io/os, operator: In, values: [linux] }
                  - { key: kubernetes.io/arch, operator: In, values: [amd64, arm64] }
      initContainers:
        - name: install-cni-plugin
          image: flannelette
          command: [cp]
          args: [-f, /flannel, /opt/cni/bin/flannel]
          env:
            - name: FLANNELETTE_PLUGINS
              value: portmap,loopback,bandwidth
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
          image: flannelette
          command: [/opt/bin/flanneld]
          args: [--ip-masq, --kube-subnet-mgr, --healthz-port=8081]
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
          ports:
            - name: healthz
              containerPort: 8081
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
          resources:
            requests: { cpu: 100m, memory: 50Mi }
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
      volumes:
        - name: run
          hostPath: { path: /run/flannel, type: DirectoryOrCreate }
        - name: cni-plugin
          hostPath: { path: /opt/cni/bin, type: DirectoryOrCreate }
        - name: cni
          hostPath: { path: /etc/cni/net.d, type: DirectoryOrCreate }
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
