{{- define "driftlog.rules.watched" -}}
- {apiGroups: [driftlog.dev], resources: [talosclusters], verbs: [get, list, watch, patch]}
- {apiGroups: [driftlog.dev], resources: [talosclusters/status], verbs: [patch]}
- {apiGroups: [driftlog.dev], resources: [fleetrollouts], verbs: [list, watch, patch]}
- {apiGroups: [driftlog.dev], resources: [fleetrollouts/status], verbs: [patch]}
{{- range list "driftsignals" "upgradepolicies" "machineconfigsyncs" "nodeoperations" "nodemaintenances" "etcdmaintenances" "machineconfigbackups" "machineconfigrestores" "pkirotations" "maintenancebundles" }}
- {apiGroups: [driftlog.dev], resources: [{{ . }}], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [driftlog.dev], resources: [{{ . }}/status], verbs: [patch]}
{{- end }}
{{- range list "viewerrequests" "operatorrequests" "adminrequests" }}
- {apiGroups: [driftlog.dev], resources: [{{ . }}], verbs: [list, watch, delete]}
- {apiGroups: [driftlog.dev], resources: [{{ . }}/status], verbs: [patch]}
{{- end }}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [secrets], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end -}}

{{- define "driftlog.rules.finalize" -}}
- {apiGroups: [driftlog.dev], resources: [talosclusters], verbs: [get, list, watch, patch]}
- {apiGroups: [driftlog.dev], resources: [talosclusters/status], verbs: [patch]}
{{- end -}}

{{- define "driftlog.rules.drain" -}}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [get, list]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list]}
- {apiGroups: [longhorn.io], resources: [replicas], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
- {nonResourceURLs: [/metrics], verbs: [get]}
{{- with .Values.ownCluster.extraRules }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "driftlog.rules.heartbeat" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
{{- end -}}

{{- define "driftlog.rules.system" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [driftlog], verbs: [list, watch, update]}
- {apiGroups: [""], resources: [pods], verbs: [watch]}
- {apiGroups: [apps], resources: [daemonsets, deployments], resourceNames: [kube-proxy, coredns], verbs: [get, patch]}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "driftlog.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "driftlog.labels" . | nindent 4 }}
{{- range splitList "," (include "driftlog.namespaces" .) }}
---
# Jobs talk only to Talos, so their account has no rights and no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "driftlog.name" $ }}-step
  namespace: {{ . | quote }}
  labels: {{- include "driftlog.labels" $ | nindent 4 }}
automountServiceAccountToken: false
{{ include "driftlog.grant" (dict "root" $ "name" "watch" "namespace" . "rules" "driftlog.rules.watched") }}
{{- end }}
{{- if without .Values.watchNamespaces .Release.Namespace }}
{{- /* A namespace that is being deleted loses its Roles first, and would then wait for the finalizer for ever. */}}
{{ include "driftlog.grant" (dict "root" $ "name" "finalize" "rules" "driftlog.rules.finalize") }}
{{- end }}
{{- if .Values.ownCluster.name }}
{{ include "driftlog.grant" (dict "root" $ "name" "drain" "rules" "driftlog.rules.drain") }}
{{ include "driftlog.grant" (dict "root" $ "name" "heartbeat" "namespace" "kube-node-lease" "rules" "driftlog.rules.heartbeat") }}
{{ include "driftlog.grant" (dict "root" $ "name" "system" "namespace" "kube-system" "rules" "driftlog.rules.system") }}
---
# Talos answers this with a Secret of the same name, and renews its six-hour certificate.
apiVersion: talos.dev/v1alpha1
kind: ServiceAccount
metadata:
  name: {{ include "driftlog.name" . }}-talos
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "driftlog.labels" . | nindent 4 }}
spec:
  roles: [os:admin]
{{- end }}
