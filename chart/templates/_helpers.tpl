{{/* Short enough for every suffix, and for the label that a StatefulSet makes of its name. */}}
{{- define "driftlog.name" -}}
{{- ternary .Release.Name (printf "%s-driftlog" .Release.Name) (contains "driftlog" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside the release's namespace, where another release may have the same name. */}}
{{- define "driftlog.uniqueName" -}}
{{ include "driftlog.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{- define "driftlog.selector" -}}
app.kubernetes.io/name: driftlog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "driftlog.labels" -}}
{{ include "driftlog.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "driftlog.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{- define "driftlog.namespaces" -}}
{{ prepend .Values.watchNamespaces .Release.Namespace | uniq | join "," }}
{{- end -}}

{{/* A role and its binding to the operator. Takes root, name, rules, and namespace unless it is cluster-wide. */}}
{{- define "driftlog.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ include "driftlog.uniqueName" $.root }}.{{ $.name }}
  {{- with $.namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "driftlog.labels" $.root | nindent 4 }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ include "driftlog.uniqueName" $.root }}.{{ $.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "driftlog.name" $.root }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- else }}
rules: {{- include $.rules $.root | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}
