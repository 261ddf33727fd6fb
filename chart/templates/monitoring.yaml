{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "driftlog.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) .labels (include "driftlog.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "driftlog.selector" $ | nindent 6 }}
  endpoints:
    # Without honorLabels every series would name the operator's namespace, not its cluster's.
    - {port: metrics, interval: {{ .interval | quote }}, honorLabels: true}
{{- end }}
{{- end }}
{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
{{- $job := printf "job=%q" (include "driftlog.name" $) }}
{{- $operator := printf "%s, namespace=%q" $job $.Release.Namespace }}
{{- $cluster := "{{ $labels.namespace }}/{{ $labels.cluster }}" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "driftlog.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) .labels (include "driftlog.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  groups:
    - name: driftlog
      rules:
        - alert: DriftlogAbsent
          expr: absent(driftlog_up{ {{- $operator -}} } == 1)
          # Longer than the reboot of its own node.
          for: 20m
          labels: {severity: critical}
          annotations: {summary: "driftlog is not running or cannot open its log, so no drift is seen"}
        - alert: DriftlogNeedsAPerson
          expr: driftlog_human_intervention_required{ {{- $job -}} } == 1
          labels: {severity: critical}
          annotations: {summary: "driftlog has stopped on {{ $cluster }}; kubectl describe taloscluster says why"}
        - alert: DriftlogWaitOverdue
          expr: driftlog_overdue_holds{ {{- $job -}} } > 0
          labels: {severity: warning}
          annotations: {summary: "{{ $cluster }} has waited too long: {{ "{{ $labels.reason }}" }}"}
        - alert: DriftlogDriftPersists
          expr: driftlog_drifted_nodes{ {{- $job -}} } > 0
          for: 8d
          labels: {severity: warning}
          annotations: {summary: "{{ "{{ $labels.kind }}" }} on {{ $cluster }} has differed from the spec for over a week"}
        - alert: DriftlogCertificateExpiring
          # Talos renews its six-hour certificates with an hour to go, and these are never good for long.
          expr: >-
            driftlog_certificate_expiry_timestamp_seconds{ {{- $job -}} } - time() < 1800 or
            (driftlog_certificate_expiry_timestamp_seconds{ {{- $job -}} } - time() < 14 * 86400 and
            driftlog_certificate_expiry_timestamp_seconds{ {{- $job -}} } - time() > 7 * 3600)
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "The Talos certificate for {{ $cluster }} expires soon"}
        - alert: DriftlogNoticeRefused
          expr: increase(driftlog_notices_refused_total{ {{- $operator -}} }[1h]) > 0
          labels: {severity: warning}
          annotations: {summary: "driftlog's webhook has refused a notice. Check its URL and webhook.format"}
        - alert: DriftlogWebhookFailing
          expr: increase(driftlog_notice_retries_total{ {{- $operator -}} }[10m]) > 0
          for: 30m
          labels: {severity: warning}
          annotations: {summary: "driftlog cannot reach its webhook, so its notices are waiting"}
        - alert: DriftlogSilenceFailing
          expr: increase(driftlog_silence_failures_total{ {{- $operator -}} }[3m]) > 0
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "driftlog cannot write a silence to Alertmanager. Its pod's log says why"}
{{- end }}
{{- end }}
{{- with .Values.metrics.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "driftlog.name" $ }}-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) .labels (include "driftlog.labels" $ | fromYaml) | toYaml | nindent 4 }}
data:
  driftlog.json: {{ $.Files.Get "dashboards/driftlog.json" | quote }}
{{- end }}
{{- end }}
