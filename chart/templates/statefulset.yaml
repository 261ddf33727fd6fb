apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "driftlog.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "driftlog.labels" . | nindent 4 }}
spec:
  # The log has one writer.
  replicas: 1
  # Or a pod that is not ready would block the update that fixes it.
  podManagementPolicy: Parallel
  serviceName: {{ include "driftlog.name" . }}
  selector:
    matchLabels: {{- include "driftlog.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "driftlog.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "driftlog.name" . }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      {{- /* A drained node is the emptiest, so the toleration below would draw the pod to it. */}}
      {{- $affinity := deepCopy .Values.affinity }}
      {{- $nodes := $affinity.nodeAffinity | default dict }}
      {{- $uncordoned := dict "key" "driftlog.dev/cordoned" "operator" "DoesNotExist" }}
      {{- $preference := dict "weight" 100 "preference" (dict "matchExpressions" (list $uncordoned)) }}
      {{- $preferred := append ($nodes.preferredDuringSchedulingIgnoredDuringExecution | default list) $preference }}
      {{- $_ := set $affinity "nodeAffinity" (set $nodes "preferredDuringSchedulingIgnoredDuringExecution" $preferred) }}
      affinity: {{- toYaml $affinity | nindent 8 }}
      tolerations:
        # It may have to come back on the very node that it has cordoned, to uncordon it.
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "driftlog.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --output=json
            - --address=$(POD_IP)
            - --port={{ .Values.metrics.port }}
            - --name={{ .Release.Namespace }}/{{ .Release.Name }}
            - --namespaces={{ include "driftlog.namespaces" . }}
            - --job-image={{ include "driftlog.image" . }}
            - --job-image-pull-policy={{ .Values.image.pullPolicy }}
            - --job-service-account={{ include "driftlog.name" . }}-step
            - --webhook-format={{ .Values.webhook.format }}
            {{- range .Values.webhook.events }}
            - --webhook-events={{ . }}
            {{- end }}
            {{- range .Values.imagePullSecrets }}
            - --job-image-pull-secret={{ .name }}
            {{- end }}
            {{- range .Values.hooks.serviceAccounts }}
            - --hook-service-account={{ . }}
            {{- end }}
            {{- with .Values.ownCluster.name }}
            - --own-cluster={{ $.Release.Namespace }}/{{ . }}
            - --own-secret={{ include "driftlog.name" $ }}-talos
            {{- end }}
          env:
            - {name: DRIFTLOG_LOG, value: /var/lib/driftlog/log}
            - {name: DRIFTLOG_LEVEL, value: {{ .Values.logLevel }}}
            - {name: DRIFTLOG_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: DRIFTLOG_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: DRIFTLOG_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            {{- with .Values.webhook.secretName }}
            - {name: DRIFTLOG_WEBHOOK, valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: url}}}
            {{- end }}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 20
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: log, mountPath: /var/lib/driftlog}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.ownCluster.name }}
            - {name: talos, mountPath: /var/run/secrets/talos.dev, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        - {name: tmp, emptyDir: {}}
        {{- if .Values.ownCluster.name }}
        # Optional, so that a Talos that refuses the account holds up no other cluster.
        - {name: talos, secret: {secretName: {{ include "driftlog.name" . }}-talos, optional: true}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: log}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size | quote }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "driftlog.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "driftlog.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "driftlog.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
