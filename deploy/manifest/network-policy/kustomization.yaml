# List this under `components` to enforce NetworkPolicies, with the privileged sidecar that flannel's chart offers.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: { kind: ClusterRole, name: flannel }
    patch: |
      - op: add
        path: /rules/-
        value: { apiGroups: [""], resources: [pods, namespaces], verbs: [get, list, watch] }
      - op: add
        path: /rules/-
        value: { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch] }
      - op: add
        path: /rules/-
        value:
          apiGroups: [policy.networking.k8s.io]
          resources: [adminnetworkpolicies, baselineadminnetworkpolicies]
          verbs: [list, watch]
  - target: { kind: DaemonSet, name: kube-flannel-ds }
    patch: |
      - op: add
        path: /spec/template/spec/containers/-
        value:
          name: kube-network-policies
          image: registry.k8s.io/networking/kube-network-policies:v1.0.0
          command: [/bin/netpol]
          args: ["--hostname-override=$(MY_NODE_NAME)", --v=2]
          env:
            - name: MY_NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
          resources:
            requests: { cpu: 100m, memory: 50Mi }
          securityContext: { privileged: true }
          volumeMounts:
            - { name: lib-modules, mountPath: /lib/modules, readOnly: true }
      - op: add
        path: /spec/template/spec/volumes/-
        value: { name: lib-modules, hostPath: { path: /lib/modules } }
