# Serves each node's metrics to Prometheus. Pods never depend on it. List this directory under `resources`: see
# docs/tool.md. alerts.yaml is for Prometheus itself, and not a Kubernetes object.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - daemonset.yaml
