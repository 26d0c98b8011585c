{{- $net := dict "Backend" .Values.backend "EnableNFTables" .Values.enableNFTables }}
{{- if .Values.podCidr }}
{{- $_ := set $net "Network" .Values.podCidr }}
{{- else }}
{{- $_ := required "set podCidr, podCidrv6 or both" .Values.podCidrv6 }}
{{- $_ := set $net "EnableIPv4" false }}
{{- end }}
{{- if .Values.podCidrv6 }}
{{- $_ := set $net "EnableIPv6" true }}
{{- $_ := set $net "IPv6Network" .Values.podCidrv6 }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-flannel-cfg
  namespace: {{ .Release.Namespace }}
data:
  cni-conf.json: |
    {{- .Values.cniConf | trim | nindent 4 }}
  net-conf.json: |
    {{- toPrettyJson $net | nindent 4 }}
