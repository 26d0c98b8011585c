apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: flannelette-metrics
  # flannel's namespace already admits pods with the host's network and host paths.
  namespace: kube-flannel
  labels:
    app: flannelette-metrics
spec:
  selector:
    matchLabels:
      app: flannelette-metrics
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app: flannelette-metrics
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9742"
    spec:
      # It looks at the node's links, routes and firewall, and has to answer while the pod network is broken.
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: kubernetes.io/os, operator: In, values: [linux] }
                  - { key: kubernetes.io/arch, operator: In, values: [amd64, arm64] }
      containers:
        - name: metrics
          # A placeholder: give the real name under `images` in your kustomization.
          image: flannelette
          command: [/flannelette]
          # The brackets do for an IPv4 address too.
          args: [metrics, "--listen=[$(NODE_ADDRESS)]:9742"]
          env:
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          ports:
            - name: metrics
              containerPort: 9742
          # If the node's address changes, this fails, and the restarted container listens on the new one.
          livenessProbe:
            tcpSocket:
              port: metrics
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
            limits:
              # Room for a look at the largest node, and for a doctor beside it.
              memory: 256Mi
          securityContext:
            # The plugin's records are readable only by root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              # The kernel shows the firewall, and the addresses behind a veth, to nobody without it.
              add: [NET_ADMIN]
          # Each is at the node's own path. Add any other that your config names, or that a plugin is a link into.
          volumeMounts:
            - { name: configs, mountPath: /etc/cni/net.d, readOnly: true }
            - { name: plugins, mountPath: /opt/cni/bin, readOnly: true }
            - { name: subnet, mountPath: /run/flannel, readOnly: true }
            - { name: host-ports, mountPath: /run/flannelette, readOnly: true }
            - { name: leases, mountPath: /var/lib/cni, readOnly: true }
      volumes:
        - { name: configs, hostPath: { path: /etc/cni/net.d, type: DirectoryOrCreate } }
        - { name: plugins, hostPath: { path: /opt/cni/bin, type: DirectoryOrCreate } }
        - { name: subnet, hostPath: { path: /run/flannel, type: DirectoryOrCreate } }
        - { name: host-ports, hostPath: { path: /run/flannelette, type: DirectoryOrCreate } }
        - { name: leases, hostPath: { path: /var/lib/cni, type: DirectoryOrCreate } }
