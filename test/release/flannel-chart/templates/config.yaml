apiVersion: v1
kind: ConfigMap
metadata: { name: kube-flannel-cfg, namespace: {{ .Release.Namespace }} }
data:
  cni-conf.json: {{ toJson .Values.flannel.cniConf }}
  net-conf.json: |
    {
      "Network": {{ quote .Values.podCidr }},
      {{- with .Values.podCidrv6 }}
      "EnableIPv6": true,
      "IPv6Network": {{ quote . }},
      {{- end }}
      "Backend": { "Type": "vxlan" }
    }
