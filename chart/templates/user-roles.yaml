{{- /* Roles for people, bound to nobody. Each may create the requests of the roles before it, and its own. */}}
{{- range $namespace := splitList "," (include "driftlog.namespaces" .) }}
{{- $requests := list }}
{{- range $role := list "viewer" "operator" "admin" }}
{{- $requests = append $requests (printf "%srequests" $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "driftlog.name" $ }}-{{ $role }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "driftlog.labels" $ | nindent 4 }}
rules:
  - apiGroups: [driftlog.dev]
    resources:
      [talosclusters, fleetrollouts, driftsignals, upgradepolicies, machineconfigsyncs, nodeoperations, nodemaintenances,
       etcdmaintenances, machineconfigbackups, machineconfigrestores, pkirotations, maintenancebundles]
    verbs: [get, list, watch]
  - apiGroups: [driftlog.dev]
    resources: {{ toJson $requests }}
    verbs: [create, get, patch, delete]
{{- end }}
{{- end }}
