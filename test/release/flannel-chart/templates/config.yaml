apiVersion: v1
kind: ConfigMap
metadata: { name: kube-flannel-cfg, namespace: {{ .Release.Namespace }} }
data:
  cni-conf.json: {{ toJson .Values.flannel.cniConf }}
