# List this directory under `resources`, and give the real name of the image `flannelette` under `images`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - flannelette.yaml
