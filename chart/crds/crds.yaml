apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: talosclusters.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: TalosCluster
    plural: talosclusters
    shortNames:
    - tcl
    singular: taloscluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.talosVersion
      name: Declared
      type: string
    - jsonPath: .status.observedTalosVersion
      name: Talos
      type: string
    - jsonPath: .status.observedKubernetesVersion
      name: Kubernetes
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The declared state of one Talos cluster.
        properties:
          spec:
            description: The declared state of one Talos cluster.
            properties:
              compatibility:
                default: {}
                description: Adds to driftlog's table of releases, or overrides it.
                properties:
                  kubernetes:
                    description: >-
                      The newest patch of Kubernetes minors. An upgrade that passes through a minor
                      stops there.
                    items:
                      maxLength: 63
                      pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                      type: string
                    maxItems: 100
                    type: array
                  talos:
                    description: Talos minors.
                    items:
                      description: One Talos minor and the Kubernetes minors that it runs.
                      properties:
                        kubernetesMax:
                          description: The newest Kubernetes minor that it supports, such as "1.38".
                          maxLength: 16
                          pattern: ^[0-9]+\.[0-9]+$
                          type: string
                        kubernetesMin:
                          description: The oldest Kubernetes minor that it supports, such as "1.33".
                          maxLength: 16
                          pattern: ^[0-9]+\.[0-9]+$
                          type: string
                        latestPatch:
                          description: Its newest patch. An upgrade that passes through this minor stops there.
                          maxLength: 63
                          pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                          type: string
                        talos:
                          description: The Talos minor, such as "1.15".
                          maxLength: 16
                          pattern: ^[0-9]+\.[0-9]+$
                          type: string
                      required:
                      - kubernetesMax
                      - kubernetesMin
                      - talos
                      type: object
                    maxItems: 100
                    type: array
                type: object
              drift:
                default:
                  config: report
                  versions: correct
                description: What to do about drift.
                properties:
                  config:
                    default: report
                    description: "For the machine config: correct, report or ignore."
                    enum:
                    - correct
                    - report
                    - ignore
                    type: string
                  ignore:
                    description: >-
                      Parts of the machine config that are someone else's. They are no drift, and a
                      sync keeps the node's values.
                    items:
                      properties:
                        path:
                          description: >-
                            As a diff prints it, such as machine.nodeLabels.rack. It covers all that is
                            below it.
                          minLength: 1
                          type: string
                        selector:
                          description: The nodes that this is for; all by default.
                          minProperties: 1
                          properties:
                            matchExpressions:
                              description: Requirements on those labels, as in a Kubernetes label selector.
                              items:
                                properties:
                                  key:
                                    description: The label's name.
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: For In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels of the Kubernetes Node.
                              type: object
                            names:
                              description: Names of Kubernetes Nodes.
                              items:
                                type: string
                              type: array
                            role:
                              description: controlplane or worker.
                              enum:
                              - controlplane
                              - worker
                              type: string
                          type: object
                      required:
                      - path
                      type: object
                    type: array
                  versions:
                    default: correct
                    description: "For the Talos version, the schematic and the Kubernetes version: correct, report or ignore."
                    enum:
                    - correct
                    - report
                    - ignore
                    type: string
                type: object
              dropKernelArgs:
                description: >-
                  Names of kernel arguments that an upgrade may drop. A node that would lose any
                  other is held.
                items:
                  type: string
                type: array
              gates:
                description: >-
                  Conditions in the cluster that must have held for rollout.settle before each
                  node.
                items:
                  description: A condition that must hold before each node begins.
                  properties:
                    argoCD:
                      description: An Argo CD Application that must be Synced and Healthy.
                      properties:
                        name:
                          description: The Application's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                        namespace:
                          default: argocd
                          description: The Application's namespace.
                          maxLength: 253
                          minLength: 1
                          type: string
                        revision:
                          description: |-
                            The full commit hash or the chart version that it must be synced to. With several sources, one
                            of them must be.
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    cel:
                      description: An expression that must be true for some Kubernetes objects.
                      properties:
                        allowEmpty:
                          description: The gate is also open while no object matches, as for "no restore is running".
                          type: boolean
                        apiVersion:
                          description: The objects' API version, such as ceph.rook.io/v1.
                          maxLength: 507
                          minLength: 1
                          type: string
                        expression:
                          description: >-
                            CEL that gives true or false. It sees `object`, and `status` for
                            `object.status`.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        kind:
                          description: The objects' kind. Not Secret.
                          maxLength: 253
                          minLength: 1
                          type: string
                        labelSelector:
                          description: Only objects with these labels, as in kubectl's -l.
                          maxLength: 1024
                          type: string
                        name:
                          description: Only the object of this name.
                          maxLength: 253
                          minLength: 1
                          type: string
                        namespace:
                          description: By default, every namespace.
                          maxLength: 253
                          minLength: 1
                          type: string
                        observedAt:
                          description: |-
                            CEL that gives the RFC 3339 time at which the status was last checked. The gate is closed while
                            that is before the last disruption.
                          maxLength: 2048
                          minLength: 1
                          type: string
                      required:
                      - apiVersion
                      - expression
                      - kind
                      type: object
                    name:
                      description: Shown in the status and the plan.
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of cel and argoCD
                    rule: has(self.cel) != has(self.argoCD)
                type: array
              health:
                default:
                  diskPercent: 90
                  hysteresisPercent: 5
                  interval: 1m
                  memoryPercent: 95
                  recoverAfter: 5m
                  unreachableAfter: 30m
                description: When a node counts as degraded.
                properties:
                  diskPercent:
                    default: 90
                    description: Or from this share of /var.
                    maximum: 100
                    minimum: 1
                    type: integer
                  hysteresisPercent:
                    default: 5
                    description: How far below its threshold the use must fall again.
                    maximum: 50
                    minimum: 0
                    type: integer
                  interval:
                    default: 1m
                    description: How often services, memory and disks are read.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                    type: string
                  memoryPercent:
                    default: 95
                    description: A node is degraded from this share of its memory in use.
                    maximum: 100
                    minimum: 1
                    type: integer
                  recoverAfter:
                    default: 5m
                    description: >-
                      The least time that a node counts as degraded, or as down once it has been down
                      three times in an hour.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                    type: string
                  unreachableAfter:
                    default: 30m
                    description: A node that is unreachable for this long needs a person.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                    type: string
                type: object
              hooks:
                description: Jobs or commands around each operation and each node.
                properties:
                  afterNode:
                    description: After that, however it went.
                    properties:
                      command:
                        description: >-
                          The program and its arguments. No shell reads them. In a Job, the image's
                          entrypoint by default.
                        items:
                          type: string
                        type: array
                      env:
                        description: More environment variables, as in a container.
                        items:
                          properties:
                            name:
                              description: The variable's name.
                              type: string
                            value:
                              description: Its value. This is recorded in the log, so give a secret with valueFrom.
                              type: string
                            valueFrom:
                              description: Where its value comes from. Only for a hook with an image.
                              properties:
                                configMapKeyRef:
                                  description: A key of a ConfigMap.
                                  properties:
                                    key:
                                      description: The key in it.
                                      type: string
                                    name:
                                      description: The object's name.
                                      type: string
                                    optional:
                                      description: It may be missing.
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                                fieldRef:
                                  description: A field of the hook's pod.
                                  properties:
                                    apiVersion:
                                      description: v1 by default.
                                      type: string
                                    fieldPath:
                                      description: Such as metadata.namespace.
                                      type: string
                                  required:
                                  - fieldPath
                                  type: object
                                secretKeyRef:
                                  description: A key of a Secret.
                                  properties:
                                    key:
                                      description: The key in it.
                                      type: string
                                    name:
                                      description: The object's name.
                                      type: string
                                    optional:
                                      description: It may be missing.
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                          required:
                          - name
                          type: object
                        type: array
                      envFrom:
                        description: >-
                          Secrets and ConfigMaps whose keys become variables, as in a container. Only for
                          a hook with an image.
                        items:
                          properties:
                            configMapRef:
                              description: Every key of a ConfigMap.
                              properties:
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: It may be missing.
                                  type: boolean
                              required:
                              - name
                              type: object
                            prefix:
                              description: Put before each name.
                              type: string
                            secretRef:
                              description: Every key of a Secret.
                              properties:
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: It may be missing.
                                  type: boolean
                              required:
                              - name
                              type: object
                          type: object
                        type: array
                      image:
                        description: The operator runs the hook as a Job with this image. Not for `driftlog run`.
                        type: string
                      serviceAccountName:
                        description: >-
                          The Job's ServiceAccount, which the chart's hooks.serviceAccounts must list. By
                          default one without rights.
                        type: string
                      timeout:
                        default: 5m
                        description: The deadline of each attempt.
                        maxLength: 32
                        pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                        type: string
                    required:
                    - image
                    type: object
                  afterOperation:
                    description: When an operation ends, fails, is cancelled, pauses or runs out of its window.
                    properties:
                      command:
                        description: >-
                          The program and its arguments. No shell reads them. In a Job, the image's
                          entrypoint by default.
                        items:
                          type: string
                        type: array
                      env:
                        description: More environment variables, as in a container.
                        items:
                          properties:
                            name:
                              description: The variable's name.
                              type: string
                            value:
                              description: Its value. This is recorded in the log, so give a secret with valueFrom.
                              type: string
                            valueFrom:
                              description: Where its value comes from. Only for a hook with an image.
                              properties:
                                configMapKeyRef:
                                  description: A key of a ConfigMap.
                                  properties:
                                    key:
                                      description: The key in it.
                                      type: string
                                    name:
                                      description: The object's name.
                                      type: string
                                    optional:
                                      description: It may be missing.
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                                fieldRef:
                                  description: A field of the hook's pod.
                                  properties:
                                    apiVersion:
                                      description: v1 by default.
                                      type: string
                                    fieldPath:
                                      description: Such as metadata.namespace.
                                      type: string
                                  required:
                                  - fieldPath
                                  type: object
                                secretKeyRef:
                                  description: A key of a Secret.
                                  properties:
                                    key:
                                      description: The key in it.
                                      type: string
                                    name:
                                      description: The object's name.
                                      type: string
                                    optional:
                                      description: It may be missing.
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                          required:
                          - name
                          type: object
                        type: array
                      envFrom:
                        description: >-
                          Secrets and ConfigMaps whose keys become variables, as in a container. Only for
                          a hook with an image.
                        items:
                          properties:
                            configMapRef:
                              description: Every key of a ConfigMap.
                              properties:
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: It may be missing.
                                  type: boolean
                              required:
                              - name
                              type: object
                            prefix:
                              description: Put before each name.
                              type: string
                            secretRef:
                              description: Every key of a Secret.
                              properties:
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: It may be missing.
                                  type: boolean
                              required:
                              - name
                              type: object
                          type: object
                        type: array
                      image:
                        description: The operator runs the hook as a Job with this image. Not for `driftlog run`.
                        type: string
                      serviceAccountName:
                        description: >-
                          The Job's ServiceAccount, which the chart's hooks.serviceAccounts must list. By
                          default one without rights.
                        type: string
                      timeout:
                        default: 5m
                        description: The deadline of each attempt.
                        maxLength: 32
                        pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                        type: string
                    required:
                    - image
                    type: object
                  beforeNode:
                    description: Before a node is rebooted, given a config, or given a new kubelet.
                    properties:
                      command:
                        description: >-
                          The program and its arguments. No shell reads them. In a Job, the image's
                          entrypoint by default.
                        items:
                          type: string
                        type: array
                      env:
                        description: More environment variables, as in a container.
                        items:
                          properties:
                            name:
                              description: The variable's name.
                              type: string
                            value:
                              description: Its value. This is recorded in the log, so give a secret with valueFrom.
                              type: string
                            valueFrom:
                              description: Where its value comes from. Only for a hook with an image.
                              properties:
                                configMapKeyRef:
                                  description: A key of a ConfigMap.
                                  properties:
                                    key:
                                      description: The key in it.
                                      type: string
                                    name:
                                      description: The object's name.
                                      type: string
                                    optional:
                                      description: It may be missing.
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                                fieldRef:
                                  description: A field of the hook's pod.
                                  properties:
                                    apiVersion:
                                      description: v1 by default.
                                      type: string
                                    fieldPath:
                                      description: Such as metadata.namespace.
                                      type: string
                                  required:
                                  - fieldPath
                                  type: object
                                secretKeyRef:
                                  description: A key of a Secret.
                                  properties:
                                    key:
                                      description: The key in it.
                                      type: string
                                    name:
                                      description: The object's name.
                                      type: string
                                    optional:
                                      description: It may be missing.
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                          required:
                          - name
                          type: object
                        type: array
                      envFrom:
                        description: >-
                          Secrets and ConfigMaps whose keys become variables, as in a container. Only for
                          a hook with an image.
                        items:
                          properties:
                            configMapRef:
                              description: Every key of a ConfigMap.
                              properties:
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: It may be missing.
                                  type: boolean
                              required:
                              - name
                              type: object
                            prefix:
                              description: Put before each name.
                              type: string
                            secretRef:
                              description: Every key of a Secret.
                              properties:
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: It may be missing.
                                  type: boolean
                              required:
                              - name
                              type: object
                          type: object
                        type: array
                      image:
                        description: The operator runs the hook as a Job with this image. Not for `driftlog run`.
                        type: string
                      serviceAccountName:
                        description: >-
                          The Job's ServiceAccount, which the chart's hooks.serviceAccounts must list. By
                          default one without rights.
                        type: string
                      timeout:
                        default: 5m
                        description: The deadline of each attempt.
                        maxLength: 32
                        pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                        type: string
                    required:
                    - image
                    type: object
                  beforeOperation:
                    description: >-
                      Before an operation's first node, and again when it goes on after a stop, a
                      pause or a closed window.
                    properties:
                      command:
                        description: >-
                          The program and its arguments. No shell reads them. In a Job, the image's
                          entrypoint by default.
                        items:
                          type: string
                        type: array
                      env:
                        description: More environment variables, as in a container.
                        items:
                          properties:
                            name:
                              description: The variable's name.
                              type: string
                            value:
                              description: Its value. This is recorded in the log, so give a secret with valueFrom.
                              type: string
                            valueFrom:
                              description: Where its value comes from. Only for a hook with an image.
                              properties:
                                configMapKeyRef:
                                  description: A key of a ConfigMap.
                                  properties:
                                    key:
                                      description: The key in it.
                                      type: string
                                    name:
                                      description: The object's name.
                                      type: string
                                    optional:
                                      description: It may be missing.
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                                fieldRef:
                                  description: A field of the hook's pod.
                                  properties:
                                    apiVersion:
                                      description: v1 by default.
                                      type: string
                                    fieldPath:
                                      description: Such as metadata.namespace.
                                      type: string
                                  required:
                                  - fieldPath
                                  type: object
                                secretKeyRef:
                                  description: A key of a Secret.
                                  properties:
                                    key:
                                      description: The key in it.
                                      type: string
                                    name:
                                      description: The object's name.
                                      type: string
                                    optional:
                                      description: It may be missing.
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                          required:
                          - name
                          type: object
                        type: array
                      envFrom:
                        description: >-
                          Secrets and ConfigMaps whose keys become variables, as in a container. Only for
                          a hook with an image.
                        items:
                          properties:
                            configMapRef:
                              description: Every key of a ConfigMap.
                              properties:
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: It may be missing.
                                  type: boolean
                              required:
                              - name
                              type: object
                            prefix:
                              description: Put before each name.
                              type: string
                            secretRef:
                              description: Every key of a Secret.
                              properties:
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: It may be missing.
                                  type: boolean
                              required:
                              - name
                              type: object
                          type: object
                        type: array
                      image:
                        description: The operator runs the hook as a Job with this image. Not for `driftlog run`.
                        type: string
                      serviceAccountName:
                        description: >-
                          The Job's ServiceAccount, which the chart's hooks.serviceAccounts must list. By
                          default one without rights.
                        type: string
                      timeout:
                        default: 5m
                        description: The deadline of each attempt.
                        maxLength: 32
                        pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                        type: string
                    required:
                    - image
                    type: object
                type: object
              identity:
                description: >-
                  Credentials that lead to any other cluster are not used. `driftlog import` and
                  `driftlog register` set it, and it cannot be changed.
                properties:
                  kubernetes:
                    description: The uid of the namespace kube-system.
                    type: string
                  talos:
                    description: The Talos cluster id; empty if its configs have none.
                    type: string
                required:
                - kubernetes
                - talos
                type: object
              installer:
                description: >-
                  The installer image without its tag. By default it follows from what each node
                  runs.
                maxLength: 255
                pattern: ^[A-Za-z0-9._:\[\]-]+(/[A-Za-z0-9._-]+)+$
                type: string
              kubeconfig:
                description: Kubernetes credentials. By default they are asked from Talos.
                properties:
                  secretRef:
                    description: A Secret in the same namespace. Only for the operator.
                    properties:
                      key:
                        description: >-
                          By default `config` for a talosconfig, and otherwise the name of the field that
                          refers to it.
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9.-]+$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              kubernetesVersion:
                description: >-
                  The Kubernetes release that every component should run. Left out, it is only
                  recorded.
                maxLength: 63
                pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                type: string
              machineConfig:
                default:
                  coalesce: 30s
                description: >-
                  Where the machine configs are declared. The operator finds them in labelled
                  Secrets.
                properties:
                  coalesce:
                    default: 30s
                    description: >-
                      How long the declared configs must have been left alone before a correction
                      begins.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                    type: string
                  import:
                    description: >-
                      Has the operator write the Secrets from the live configs, if the cluster has
                      none.
                    type: boolean
                  patches:
                    description: >-
                      Patches, in order, over the base and under each node's own patch. With no base,
                      only what they say is enforced.
                    items:
                      properties:
                        configMapRef:
                          description: A ConfigMap in the same namespace. Every key is a patch, in name order.
                          properties:
                            name:
                              description: Its name.
                              maxLength: 253
                              minLength: 1
                              pattern: ^[a-z0-9.-]+$
                              type: string
                          required:
                          - name
                          type: object
                        secretRef:
                          description: The same, as a Secret.
                          properties:
                            name:
                              description: Its name.
                              maxLength: 253
                              minLength: 1
                              pattern: ^[a-z0-9.-]+$
                              type: string
                          required:
                          - name
                          type: object
                        selector:
                          description: The nodes that get it; all by default.
                          minProperties: 1
                          properties:
                            matchExpressions:
                              description: Requirements on those labels, as in a Kubernetes label selector.
                              items:
                                properties:
                                  key:
                                    description: The label's name.
                                    type: string
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: For In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels of the Kubernetes Node.
                              type: object
                            names:
                              description: Names of Kubernetes Nodes.
                              items:
                                type: string
                              type: array
                            role:
                              description: controlplane or worker.
                              enum:
                              - controlplane
                              - worker
                              type: string
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: give either configMapRef or secretRef
                        rule: has(self.configMapRef) != has(self.secretRef)
                    maxItems: 1000
                    type: array
                type: object
              operationTTL:
                default: 6h
                description: >-
                  How long finished operations and confirmed signals stay. The log keeps them for
                  good.
                maxLength: 32
                pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                type: string
              overrides:
                description: >-
                  Other targets for some nodes. Where several match, the later one wins, field by
                  field.
                items:
                  properties:
                    installer:
                      description: Their installer image without its tag.
                      maxLength: 255
                      pattern: ^[A-Za-z0-9._:\[\]-]+(/[A-Za-z0-9._-]+)+$
                      type: string
                    rebootMode:
                      description: "How they reboot: default or powercycle."
                      enum:
                      - default
                      - powercycle
                      type: string
                    schematic:
                      description: Their schematic.
                      maxLength: 64
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                    schematicFrom:
                      description: The same, as a file.
                      properties:
                        configMapRef:
                          description: A ConfigMap in the same namespace. Only for the operator.
                          properties:
                            key:
                              description: Needed only if it has several keys.
                              type: string
                            name:
                              description: The ConfigMap's name.
                              maxLength: 253
                              minLength: 1
                              pattern: ^[a-z0-9.-]+$
                              type: string
                          required:
                          - name
                          type: object
                      required:
                      - configMapRef
                      type: object
                    selector:
                      description: The nodes that this is for.
                      minProperties: 1
                      properties:
                        matchExpressions:
                          description: Requirements on those labels, as in a Kubernetes label selector.
                          items:
                            properties:
                              key:
                                description: The label's name.
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: For In and NotIn.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels of the Kubernetes Node.
                          type: object
                        names:
                          description: Names of Kubernetes Nodes.
                          items:
                            type: string
                          type: array
                        role:
                          description: controlplane or worker.
                          enum:
                          - controlplane
                          - worker
                          type: string
                      type: object
                    talosVersion:
                      description: Their Talos release.
                      maxLength: 63
                      pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                      type: string
                  required:
                  - selector
                  type: object
                  x-kubernetes-validations:
                  - message: set talosVersion, schematic, installer or rebootMode
                    rule: >-
                      has(self.talosVersion) || has(self.schematic) || has(self.schematicFrom) ||
                      has(self.installer) || has(self.rebootMode)
                maxItems: 1000
                type: array
              paused:
                default: false
                description: No new node begins while this is true. A node in flight is finished.
                type: boolean
              pinned:
                description: No FleetRollout gives it versions or waits for it.
                type: boolean
              pkiRotationThresholdDays:
                default: 30
                description: How long before their expiry those are renewed, and others are warned of.
                maximum: 180
                minimum: 1
                type: integer
              renewCredentials:
                description: "The credentials that driftlog may overwrite with renewed ones: talosconfig, kubeconfig."
                items:
                  enum:
                  - talosconfig
                  - kubeconfig
                  type: string
                type: array
              rollout:
                default:
                  drainTimeout: 10m
                  maxRetry: 3
                  maxUnavailable: 1
                  nodeTimeout: 20m
                  onDrainTimeout: hold
                  retryDelay: 10s
                  settle: 30s
                description: The pace and the limits of a roll.
                properties:
                  approval:
                    description: "What waits for `driftlog approve`: none, each operation, or each node."
                    enum:
                    - none
                    - operation
                    - node
                    type: string
                  drainTimeout:
                    default: 10m
                    description: The one deadline for evicting a node's pods and detaching their volumes.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                    type: string
                  evictUnownedPods:
                    description: Lets a drain evict pods that have no owner. Nothing brings those back.
                    type: boolean
                  exclude:
                    description: >-
                      Nodes that driftlog neither checks for drift nor changes. A control plane still
                      counts for quorum and version skew.
                    items:
                      description: A node must match every field that is given.
                      minProperties: 1
                      properties:
                        matchExpressions:
                          description: Requirements on those labels, as in a Kubernetes label selector.
                          items:
                            properties:
                              key:
                                description: The label's name.
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: For In and NotIn.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels of the Kubernetes Node.
                          type: object
                        names:
                          description: Names of Kubernetes Nodes.
                          items:
                            type: string
                          type: array
                        role:
                          description: controlplane or worker.
                          enum:
                          - controlplane
                          - worker
                          type: string
                      type: object
                    maxItems: 1000
                    type: array
                  maxRetry:
                    default: 3
                    description: All attempts at one step, the first included.
                    maximum: 100
                    minimum: 1
                    type: integer
                  maxUnavailable:
                    default: 1
                    description: "How many workers may be down at once, those already down included: a number or a percentage."
                    maximum: 1000000
                    minimum: 1
                    pattern: ^([1-9][0-9]?|100)%$
                    x-kubernetes-int-or-string: true
                  nodeTimeout:
                    default: 20m
                    description: >-
                      The deadline for every other step, and the time after which a wait counts as
                      overdue.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                    type: string
                  onDrainTimeout:
                    default: hold
                    description: "At that deadline: hold (uncordon and wait), or proceed (reboot with the pods that are left)."
                    enum:
                    - hold
                    - proceed
                    type: string
                  rebootMode:
                    description: "How nodes reboot: default (kexec where Talos can), or powercycle for hardware that hangs on kexec."
                    enum:
                    - default
                    - powercycle
                    type: string
                  retryDelay:
                    default: 10s
                    description: The wait after a first failed attempt. It doubles with each further one.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                    type: string
                  settle:
                    default: 30s
                    description: How long the cluster must stay healthy after each node.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                    type: string
                  stagedInstall:
                    description: >-
                      Installs Talos during an extra reboot, for nodes that cannot unmount their
                      disks while they run.
                    type: boolean
                type: object
              schematic:
                description: >-
                  The Image Factory schematic that every node should run. By default each keeps
                  its own.
                maxLength: 64
                pattern: ^[0-9a-fA-F]{64}$
                type: string
              schematicFrom:
                description: >-
                  The same, as the Image Factory's schematic file. driftlog works out its id and
                  sends it to the factory.
                properties:
                  configMapRef:
                    description: A ConfigMap in the same namespace. Only for the operator.
                    properties:
                      key:
                        description: Needed only if it has several keys.
                        type: string
                      name:
                        description: The ConfigMap's name.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9.-]+$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - configMapRef
                type: object
              silences:
                description: Alertmanager silences to hold while a node is drained or rebooted.
                items:
                  properties:
                    duration:
                      default: 20m
                      description: >-
                        How long the silence lasts after driftlog last renewed it, and so how long it
                        outlives a dead driftlog.
                      maxLength: 32
                      pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                      type: string
                    matchers:
                      description: >-
                        The alerts to silence, such as alertname=~"Ceph.*". All must match. {node}
                        stands for the node's name.
                      items:
                        type: string
                      minItems: 1
                      type: array
                    url:
                      description: >-
                        The Alertmanager, such as http://alertmanager:9093. It is recorded in the log,
                        so it may hold no password.
                      type: string
                  required:
                  - matchers
                  - url
                  type: object
                type: array
              talosVersion:
                description: The Talos release that every node should run. Left out, it is only recorded.
                maxLength: 63
                pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                type: string
              talosconfig:
                description: Talos credentials with the role os:admin.
                properties:
                  secretRef:
                    description: A Secret in the same namespace. Only for the operator.
                    properties:
                      key:
                        description: >-
                          By default `config` for a talosconfig, and otherwise the name of the field that
                          refers to it.
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9.-]+$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              windows:
                description: If there are any, a node begins only while one of them is open.
                items:
                  description: A recurring stretch of time in which nodes may begin.
                  properties:
                    durationMinutes:
                      description: How long it stays open, in elapsed time whatever the clocks do.
                      maximum: 527040
                      minimum: 1
                      type: integer
                    name:
                      description: Shown in the status and the plan.
                      maxLength: 63
                      minLength: 1
                      type: string
                    start:
                      description: >-
                        When it opens, as five crontab fields such as "0 2 * * sat", or as @weekly and
                        its kin.
                      maxLength: 256
                      minLength: 1
                      type: string
                    timezone:
                      default: UTC
                      description: The IANA time zone of `start`, such as Europe/Berlin.
                      maxLength: 64
                      minLength: 1
                      type: string
                  required:
                  - durationMinutes
                  - name
                  - start
                  type: object
                type: array
            type: object
            x-kubernetes-validations:
            - message: schematic is not the one in the installer's name; give only one of the two
              rule: "!has(self.schematic) || !has(self.installer) || self.installer.endsWith(self.schematic)"
            - message: identity cannot be changed; give another cluster another name
              rule: "!has(oldSelf.identity) || (has(self.identity) && self.identity == oldSelf.identity)"
          status:
            default:
              observedGeneration: 0
            description: What driftlog has seen and is doing.
            properties:
              clusterID:
                description: The Talos cluster id, pinned at first contact.
                type: string
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              decommissioned:
                description: The names of nodes that have left.
                items:
                  type: string
                type: array
              deletionStage:
                description: "How far the deletion has come: operations, jobs, nodes, secrets or complete."
                enum:
                - operations
                - jobs
                - nodes
                - secrets
                - complete
                type: string
              leftBehind:
                description: What the deletion could not release.
                items:
                  type: string
                type: array
              log:
                description: The log's head, so that a log that has gone back is noticed.
                properties:
                  hash:
                    description: That record's SHA-256.
                    type: string
                  logId:
                    description: The log's id.
                    type: string
                  seq:
                    description: The sequence number of its newest record.
                    minimum: 0
                    type: integer
                required:
                - hash
                - logId
                - seq
                type: object
              nextWindow:
                description: The window that is open, or else the next.
                type: string
              nodes:
                description: The machines, by name.
                items:
                  properties:
                    address:
                      description: Where its Talos API is asked.
                      type: string
                    health:
                      description: ready, notReady, unreachable or unknown.
                      enum:
                      - unknown
                      - ready
                      - notReady
                      - unreachable
                      type: string
                    kubelet:
                      description: The kubelet release that it runs.
                      type: string
                    name:
                      description: The name of its Kubernetes Node.
                      type: string
                    role:
                      description: controlplane or worker.
                      enum:
                      - controlplane
                      - worker
                      type: string
                    schematic:
                      description: The Image Factory schematic that it runs.
                      type: string
                    state:
                      description: healthy, degraded, unreachable or unknown.
                      enum:
                      - healthy
                      - degraded
                      - unreachable
                      - unknown
                      type: string
                    talos:
                      description: The Talos release that it runs.
                      type: string
                  required:
                  - health
                  - name
                  - role
                  - state
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedKubernetesVersion:
                description: The Kubernetes releases that the nodes' components run, oldest first.
                type: string
              observedTalosVersion:
                description: The Talos releases that the nodes run, oldest first.
                type: string
              pkiExpiryDate:
                description: When the first of driftlog's client certificates expires.
                type: string
              waitingFor:
                description: Why something waits.
                items:
                  properties:
                    ends:
                      default: ""
                      description: How or when it ends.
                      type: string
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
                      type: string
                    remedy:
                      default: ""
                      description: What a person can do about it.
                      type: string
                    since:
                      description: When it began.
                      type: string
                  required:
                  - message
                  - overdue
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name may have 63 characters at most, because it goes into labels
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetrollouts.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: FleetRollout
    plural: fleetrollouts
    shortNames:
    - fleet
    singular: fleetrollout
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetTalosVersion
      name: Talos
      type: string
    - jsonPath: .spec.targetKubernetesVersion
      name: Kubernetes
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Gives the clusters of its namespace their versions, wave by wave.
        properties:
          spec:
            description: Gives the clusters of its namespace their versions, wave by wave.
            properties:
              maxConcurrent:
                default: 1
                description: How many clusters may be on their way at once.
                minimum: 1
                type: integer
              paused:
                default: false
                description: No further cluster begins while this is true.
                type: boolean
              soak:
                default: 10m
                description: >-
                  How long a cluster must stay on target, healthy and past its gates before it is
                  done.
                maxLength: 32
                pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                type: string
              targetKubernetesVersion:
                description: Its clusters must leave out their own kubernetesVersion.
                maxLength: 63
                pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                type: string
              targetTalosVersion:
                description: Its clusters must leave out their own talosVersion.
                maxLength: 63
                pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                type: string
              waves:
                description: In order. A cluster is in the first that it matches.
                items:
                  properties:
                    maxConcurrent:
                      description: Stands in for the rollout's.
                      minimum: 1
                      type: integer
                    name:
                      description: Unique in the rollout.
                      type: string
                    selector:
                      description: Which clusters. An empty one, `{}`, takes all that are left.
                      properties:
                        matchLabels:
                          additionalProperties:
                            type: string
                          default: {}
                          description: Labels of the TalosCluster.
                          type: object
                      type: object
                    soak:
                      description: Stands in for the rollout's.
                      maxLength: 32
                      pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                      type: string
                  required:
                  - name
                  - selector
                  type: object
                maxItems: 100
                minItems: 1
                type: array
            required:
            - waves
            type: object
          status:
            default:
              observedGeneration: 0
            description: How far the rollout has come.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              kubernetesVersion:
                description: The Kubernetes release that it hands out.
                type: string
              message:
                description: What it is doing or waiting for.
                type: string
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              phase:
                description: Progressing, Paused, Stopped or Complete.
                enum:
                - Progressing
                - Paused
                - Stopped
                - Complete
                type: string
              talosVersion:
                description: The Talos release that it hands out.
                type: string
              waves:
                description: In order.
                items:
                  properties:
                    clusters:
                      description: The clusters that it has now.
                      items:
                        properties:
                          message:
                            description: What holds it, if anything does.
                            type: string
                          name:
                            description: The cluster, as the log knows it.
                            type: string
                          remedy:
                            description: What a person can do, if the rollout waits for it or it waits for the rollout.
                            type: string
                          since:
                            description: When it got this standing.
                            type: string
                          standing:
                            description: waiting, rolling, unwell, soaking, done, failed, pinned or refused.
                            enum:
                            - waiting
                            - rolling
                            - unwell
                            - soaking
                            - done
                            - failed
                            - pinned
                            - refused
                            type: string
                          until:
                            description: When its soak ends.
                            type: string
                        required:
                        - message
                        - name
                        - standing
                        type: object
                      type: array
                    name:
                      description: As in the spec.
                      type: string
                  required:
                  - clusters
                  - name
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: driftsignals.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: DriftSignal
    plural: driftsignals
    shortNames:
    - drift
    singular: driftsignal
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .spec.drift
      name: Drift
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.operation
      name: Operation
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A difference between what is declared and what runs. driftlog makes these, and
          undoes edits to them.
        properties:
          spec:
            description: >-
              A difference between what is declared and what runs. driftlog makes these, and
              undoes edits to them.
            properties:
              clusterRef:
                description: The cluster that has drifted.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: clusterRef cannot be changed
                  rule: self == oldSelf
              correlationID:
                description: Unique to this signal, here and in the log.
                type: string
              drift:
                description: What has drifted.
                enum:
                - talosVersion
                - schematic
                - kubernetesVersion
                - machineConfig
                type: string
              nodes:
                description: The nodes that differ or did.
                items:
                  description: How one node differs from the spec.
                  properties:
                    changes:
                      description: >-
                        From the node's config to the declared one. A value is given only where it is
                        known to be harmless.
                      items:
                        description: One changed place. Safe to print and to record.
                        properties:
                          from:
                            description: The old value, if there was one and it is known to be harmless.
                            type: string
                          kind:
                            description: added, removed or changed.
                            enum:
                            - added
                            - removed
                            - changed
                            type: string
                          path:
                            description: Such as `machine.network.interfaces[eth0].mtu` or `LinkConfig/eth0.addresses`.
                            type: string
                          to:
                            description: The new value, if there is one and it is known to be harmless.
                            type: string
                        required:
                        - kind
                        - path
                        type: object
                      type: array
                    declared:
                      description: What the spec asks for.
                      type: string
                    name:
                      description: The node's name.
                      type: string
                    observed:
                      description: What the node runs.
                      type: string
                    paths:
                      description: The paths in the machine config that differ, or the Kubernetes components.
                      items:
                        type: string
                      type: array
                  required:
                  - declared
                  - name
                  - observed
                  type: object
                type: array
            required:
            - clusterRef
            - correlationID
            - drift
            - nodes
            type: object
          status:
            default:
              observedGeneration: 0
            description: What has been done about the drift.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              escalationCounter:
                description: >-
                  Corrections after which the drift stayed or was back within 24 hours. At 3 a
                  person is needed.
                minimum: 0
                type: integer
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              operation:
                description: The operation that corrects it.
                type: string
              remainingNodes:
                description: The nodes that still differ.
                items:
                  type: string
                type: array
              state:
                description: >-
                  pending; queued once an operation has it; confirmed once the drift is seen to
                  be gone.
                enum:
                - pending
                - queued
                - confirmed
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: upgradepolicies.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: UpgradePolicy
    plural: upgradepolicies
    shortNames:
    - upol
    singular: upgradepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .spec.targetTalosVersion
      name: Talos
      type: string
    - jsonPath: .spec.targetKubernetesVersion
      name: Kubernetes
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.summary
      name: Done
      type: string
    - jsonPath: .status.progress.currentNode
      name: Node
      type: string
    - jsonPath: .status.progress.phase
      name: Step
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One upgrade of a cluster's Talos, its Kubernetes, or both.
        properties:
          spec:
            description: One upgrade of a cluster's Talos, its Kubernetes, or both.
            properties:
              allowDowngrade:
                default: false
                description: Lets a node whose Talos is ahead of the target go back, by one minor at most.
                type: boolean
              applyManifests:
                description: >-
                  Bootstrap manifests to apply whole in a Kubernetes upgrade, by the names that
                  `driftlog plan` shows.
                items:
                  type: string
                type: array
              clusterRef:
                description: The cluster to upgrade.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: clusterRef cannot be changed
                  rule: self == oldSelf
              ignoreWindows:
                description: Lets this upgrade run while no maintenance window is open.
                type: boolean
              maxRetry:
                description: >-
                  All attempts at one step, the first included. By default the cluster's
                  rollout.maxRetry.
                maximum: 100
                minimum: 1
                type: integer
              reason:
                description: Why, for the history.
                type: string
              rollingStrategy:
                default: parallel
                description: >-
                  sequential takes one worker at a time, parallel up to the cluster's
                  maxUnavailable.
                enum:
                - sequential
                - parallel
                type: string
              targetKubernetesVersion:
                description: The Kubernetes release to move to. By default the one that the cluster declares.
                maxLength: 63
                pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                type: string
              targetNodes:
                description: "A canary: only these nodes get the new Talos, and the others wait for `driftlog approve` or another upgrade."
                items:
                  type: string
                type: array
              targetTalosVersion:
                description: >-
                  The Talos release to move to. By default each node moves to what the cluster
                  declares for it.
                maxLength: 63
                pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                type: string
              upgradeType:
                description: >-
                  talos, kubernetes or stack. By default it follows from which targets are set,
                  and is stack if none is.
                enum:
                - talos
                - kubernetes
                - stack
                type: string
            required:
            - clusterRef
            type: object
          status:
            default:
              observedGeneration: 0
            description: How far the operation has come.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishedAt:
                description: When it ended. It deletes itself operationTTL later.
                type: string
              jobName:
                description: The Job of the latest Talos step.
                type: string
              nextRun:
                description: When its schedule is next due.
                type: string
              nodes:
                description: Each node, in the order of the roll.
                items:
                  properties:
                    attempt:
                      description: The attempts at that step so far.
                      minimum: 0
                      type: integer
                    name:
                      description: The node's name.
                      type: string
                    phase:
                      description: Pending, Running, Failed, Succeeded or Skipped.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Cancelled
                      - Superseded
                      - Scheduled
                      - Failed
                      - Skipped
                      type: string
                    step:
                      description: The step that is running or next.
                      type: string
                  required:
                  - attempt
                  - name
                  - phase
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedHash:
                description: "Of a MachineConfigSync: the hash of the config on the node that was synced last."
                type: string
              phase:
                description: >-
                  Pending, Scheduled, Running, Failed (waits for a person), Succeeded, Cancelled
                  or Superseded.
                enum:
                - Pending
                - Running
                - Succeeded
                - Cancelled
                - Superseded
                - Scheduled
                - Failed
                - Skipped
                type: string
              progress:
                description: The roll in short.
                properties:
                  completedNodes:
                    description: The nodes that are done.
                    items:
                      type: string
                    type: array
                  currentNode:
                    description: The node in flight, or the first of several.
                    type: string
                  failedNode:
                    description: The node that a person must look at.
                    type: string
                  phase:
                    description: The step that the current node is at.
                    type: string
                  summary:
                    description: Nodes done, out of all.
                    type: string
                required:
                - completedNodes
                - summary
                type: object
              repeat:
                description: >-
                  An operation of this name and spec has run before, so this one does nothing and
                  is not deleted.
                type: boolean
              result:
                description: What its last step found or made, such as a backup's name or a new expiry.
                type: string
              retryCount:
                description: Failed attempts, over all nodes and steps.
                minimum: 0
                type: integer
              stages:
                description: Its stages so far. progress and nodes are about the last.
                items:
                  type: string
                type: array
              waitingFor:
                description: Why it waits.
                items:
                  properties:
                    ends:
                      default: ""
                      description: How or when it ends.
                      type: string
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
                      type: string
                    remedy:
                      default: ""
                      description: What a person can do about it.
                      type: string
                    since:
                      description: When it began.
                      type: string
                  required:
                  - message
                  - overdue
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigsyncs.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: MachineConfigSync
    plural: machineconfigsyncs
    shortNames:
    - mcsync
    singular: machineconfigsync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.summary
      name: Done
      type: string
    - jsonPath: .status.progress.currentNode
      name: Node
      type: string
    - jsonPath: .status.progress.phase
      name: Step
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Brings nodes' machine configs to the declared ones.
        properties:
          spec:
            description: Brings nodes' machine configs to the declared ones.
            properties:
              allow:
                description: Guarded changes that this sync may make, exactly as the refusal names them.
                items:
                  type: string
                type: array
              clusterRef:
                description: The cluster whose nodes are synced.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: clusterRef cannot be changed
                  rule: self == oldSelf
              forceApply:
                default: false
                description: Apply even where the hashes agree, or someone's try is running.
                type: boolean
              maxRetry:
                description: >-
                  All attempts at one step, the first included. By default the cluster's
                  rollout.maxRetry.
                maximum: 100
                minimum: 1
                type: integer
              nodeClass:
                description: "Only the nodes of this class: controlplane or worker."
                enum:
                - controlplane
                - worker
                type: string
              nodeRef:
                description: Only this node.
                properties:
                  name:
                    description: The name of its Kubernetes Node.
                    type: string
                required:
                - name
                type: object
              reason:
                description: Why, for the history.
                type: string
              targetNodes:
                description: Only these nodes.
                items:
                  type: string
                type: array
            required:
            - clusterRef
            type: object
            x-kubernetes-validations:
            - message: give nodeClass or nodeRef, not both
              rule: "!has(self.nodeClass) || !has(self.nodeRef)"
          status:
            default:
              observedGeneration: 0
            description: How far the operation has come.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishedAt:
                description: When it ended. It deletes itself operationTTL later.
                type: string
              jobName:
                description: The Job of the latest Talos step.
                type: string
              nextRun:
                description: When its schedule is next due.
                type: string
              nodes:
                description: Each node, in the order of the roll.
                items:
                  properties:
                    attempt:
                      description: The attempts at that step so far.
                      minimum: 0
                      type: integer
                    name:
                      description: The node's name.
                      type: string
                    phase:
                      description: Pending, Running, Failed, Succeeded or Skipped.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Cancelled
                      - Superseded
                      - Scheduled
                      - Failed
                      - Skipped
                      type: string
                    step:
                      description: The step that is running or next.
                      type: string
                  required:
                  - attempt
                  - name
                  - phase
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedHash:
                description: "Of a MachineConfigSync: the hash of the config on the node that was synced last."
                type: string
              phase:
                description: >-
                  Pending, Scheduled, Running, Failed (waits for a person), Succeeded, Cancelled
                  or Superseded.
                enum:
                - Pending
                - Running
                - Succeeded
                - Cancelled
                - Superseded
                - Scheduled
                - Failed
                - Skipped
                type: string
              progress:
                description: The roll in short.
                properties:
                  completedNodes:
                    description: The nodes that are done.
                    items:
                      type: string
                    type: array
                  currentNode:
                    description: The node in flight, or the first of several.
                    type: string
                  failedNode:
                    description: The node that a person must look at.
                    type: string
                  phase:
                    description: The step that the current node is at.
                    type: string
                  summary:
                    description: Nodes done, out of all.
                    type: string
                required:
                - completedNodes
                - summary
                type: object
              repeat:
                description: >-
                  An operation of this name and spec has run before, so this one does nothing and
                  is not deleted.
                type: boolean
              result:
                description: What its last step found or made, such as a backup's name or a new expiry.
                type: string
              retryCount:
                description: Failed attempts, over all nodes and steps.
                minimum: 0
                type: integer
              stages:
                description: Its stages so far. progress and nodes are about the last.
                items:
                  type: string
                type: array
              waitingFor:
                description: Why it waits.
                items:
                  properties:
                    ends:
                      default: ""
                      description: How or when it ends.
                      type: string
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
                      type: string
                    remedy:
                      default: ""
                      description: What a person can do about it.
                      type: string
                    since:
                      description: When it began.
                      type: string
                  required:
                  - message
                  - overdue
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoperations.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: NodeOperation
    plural: nodeoperations
    shortNames:
    - nodeop
    singular: nodeoperation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .spec.operation
      name: Operation
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.currentNode
      name: Node
      type: string
    - jsonPath: .status.progress.phase
      name: Step
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Adds a node, removes nodes, reboots them or boots their previous image.
        properties:
          spec:
            description: Adds a node, removes nodes, reboots them or boots their previous image.
            properties:
              certFingerprint:
                description: "For scale-up: the fingerprint on the machine's console."
                type: string
              clusterRef:
                description: The cluster. Left out inside a MaintenanceBundle.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: clusterRef cannot be changed
                  rule: self == oldSelf
              insecure:
                description: "For scale-up, in place of certFingerprint: send the cluster's secrets to whatever answers at the address."
                type: boolean
              maxRetry:
                description: >-
                  All attempts at one step, the first included. By default the cluster's
                  rollout.maxRetry.
                maximum: 100
                minimum: 1
                type: integer
              nodeRole:
                description: "For scale-up: controlplane or worker."
                enum:
                - controlplane
                - worker
                type: string
              operation:
                description: scale-up, decommission, reboot or rollback.
                enum:
                - scale-up
                - decommission
                - reboot
                - rollback
                type: string
              performWipe:
                description: "For decommission: erase its config and /var, before it is powered off. User volumes and other disks stay."
                type: boolean
              runAgain:
                description: "For rollback and performWipe: do it although an earlier document did the very same. Without this, a renamed document does not run again."
                type: boolean
              targetNodeIP:
                description: "For scale-up: where the machine waits in maintenance mode."
                type: string
              targetNodes:
                description: "Names of Kubernetes Nodes. For scale-up, at most one: the node whose own config or patch is used."
                items:
                  type: string
                type: array
            required:
            - clusterRef
            - operation
            type: object
          status:
            default:
              observedGeneration: 0
            description: How far the operation has come.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishedAt:
                description: When it ended. It deletes itself operationTTL later.
                type: string
              jobName:
                description: The Job of the latest Talos step.
                type: string
              nextRun:
                description: When its schedule is next due.
                type: string
              nodes:
                description: Each node, in the order of the roll.
                items:
                  properties:
                    attempt:
                      description: The attempts at that step so far.
                      minimum: 0
                      type: integer
                    name:
                      description: The node's name.
                      type: string
                    phase:
                      description: Pending, Running, Failed, Succeeded or Skipped.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Cancelled
                      - Superseded
                      - Scheduled
                      - Failed
                      - Skipped
                      type: string
                    step:
                      description: The step that is running or next.
                      type: string
                  required:
                  - attempt
                  - name
                  - phase
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedHash:
                description: "Of a MachineConfigSync: the hash of the config on the node that was synced last."
                type: string
              phase:
                description: >-
                  Pending, Scheduled, Running, Failed (waits for a person), Succeeded, Cancelled
                  or Superseded.
                enum:
                - Pending
                - Running
                - Succeeded
                - Cancelled
                - Superseded
                - Scheduled
                - Failed
                - Skipped
                type: string
              progress:
                description: The roll in short.
                properties:
                  completedNodes:
                    description: The nodes that are done.
                    items:
                      type: string
                    type: array
                  currentNode:
                    description: The node in flight, or the first of several.
                    type: string
                  failedNode:
                    description: The node that a person must look at.
                    type: string
                  phase:
                    description: The step that the current node is at.
                    type: string
                  summary:
                    description: Nodes done, out of all.
                    type: string
                required:
                - completedNodes
                - summary
                type: object
              repeat:
                description: >-
                  An operation of this name and spec has run before, so this one does nothing and
                  is not deleted.
                type: boolean
              result:
                description: What its last step found or made, such as a backup's name or a new expiry.
                type: string
              retryCount:
                description: Failed attempts, over all nodes and steps.
                minimum: 0
                type: integer
              stages:
                description: Its stages so far. progress and nodes are about the last.
                items:
                  type: string
                type: array
              waitingFor:
                description: Why it waits.
                items:
                  properties:
                    ends:
                      default: ""
                      description: How or when it ends.
                      type: string
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
                      type: string
                    remedy:
                      default: ""
                      description: What a person can do about it.
                      type: string
                    since:
                      description: When it began.
                      type: string
                  required:
                  - message
                  - overdue
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemaintenances.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: NodeMaintenance
    plural: nodemaintenances
    shortNames:
    - nodemaint
    singular: nodemaintenance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .spec.operation
      name: Operation
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.currentNode
      name: Node
      type: string
    - jsonPath: .status.progress.phase
      name: Step
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Patches nodes' machine configs once, or holds a node out of service until this
          is deleted or the node is uncordoned.
        properties:
          spec:
            description: >-
              Patches nodes' machine configs once, or holds a node out of service until this
              is deleted or the node is uncordoned.
            properties:
              allow:
                description: Guarded changes that it may make, exactly as the refusal names them.
                items:
                  type: string
                type: array
              clusterRef:
                description: The cluster. Left out inside a MaintenanceBundle.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: clusterRef cannot be changed
                  rule: self == oldSelf
              maxRetry:
                description: >-
                  All attempts at one step, the first included. By default the cluster's
                  rollout.maxRetry.
                maximum: 100
                minimum: 1
                type: integer
              operation:
                description: patch or drain.
                enum:
                - patch
                - drain
                type: string
              patch:
                description: A patch as talosctl takes it.
                properties:
                  secretRef:
                    description: A Secret in the same namespace. Only for the operator.
                    properties:
                      key:
                        description: >-
                          By default `config` for a talosconfig, and otherwise the name of the field that
                          refers to it.
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9.-]+$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              targetNodes:
                description: "Names of Kubernetes Nodes: one for drain, and all by default for patch."
                items:
                  type: string
                type: array
            required:
            - clusterRef
            - operation
            type: object
          status:
            default:
              observedGeneration: 0
            description: How far the operation has come.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishedAt:
                description: When it ended. It deletes itself operationTTL later.
                type: string
              jobName:
                description: The Job of the latest Talos step.
                type: string
              nextRun:
                description: When its schedule is next due.
                type: string
              nodes:
                description: Each node, in the order of the roll.
                items:
                  properties:
                    attempt:
                      description: The attempts at that step so far.
                      minimum: 0
                      type: integer
                    name:
                      description: The node's name.
                      type: string
                    phase:
                      description: Pending, Running, Failed, Succeeded or Skipped.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Cancelled
                      - Superseded
                      - Scheduled
                      - Failed
                      - Skipped
                      type: string
                    step:
                      description: The step that is running or next.
                      type: string
                  required:
                  - attempt
                  - name
                  - phase
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedHash:
                description: "Of a MachineConfigSync: the hash of the config on the node that was synced last."
                type: string
              phase:
                description: >-
                  Pending, Scheduled, Running, Failed (waits for a person), Succeeded, Cancelled
                  or Superseded.
                enum:
                - Pending
                - Running
                - Succeeded
                - Cancelled
                - Superseded
                - Scheduled
                - Failed
                - Skipped
                type: string
              progress:
                description: The roll in short.
                properties:
                  completedNodes:
                    description: The nodes that are done.
                    items:
                      type: string
                    type: array
                  currentNode:
                    description: The node in flight, or the first of several.
                    type: string
                  failedNode:
                    description: The node that a person must look at.
                    type: string
                  phase:
                    description: The step that the current node is at.
                    type: string
                  summary:
                    description: Nodes done, out of all.
                    type: string
                required:
                - completedNodes
                - summary
                type: object
              repeat:
                description: >-
                  An operation of this name and spec has run before, so this one does nothing and
                  is not deleted.
                type: boolean
              result:
                description: What its last step found or made, such as a backup's name or a new expiry.
                type: string
              retryCount:
                description: Failed attempts, over all nodes and steps.
                minimum: 0
                type: integer
              stages:
                description: Its stages so far. progress and nodes are about the last.
                items:
                  type: string
                type: array
              waitingFor:
                description: Why it waits.
                items:
                  properties:
                    ends:
                      default: ""
                      description: How or when it ends.
                      type: string
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
                      type: string
                    remedy:
                      default: ""
                      description: What a person can do about it.
                      type: string
                    since:
                      description: When it began.
                      type: string
                  required:
                  - message
                  - overdue
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdmaintenances.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: EtcdMaintenance
    plural: etcdmaintenances
    shortNames:
    - etcdmaint
    singular: etcdmaintenance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .spec.operation
      name: Operation
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.nextRun
      name: Next
      type: string
    - jsonPath: .status.result
      name: Result
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Saves etcd, restores it, or defragments its members.
        properties:
          spec:
            description: Saves etcd, restores it, or defragments its members.
            properties:
              backup:
                description: "For restore: the snapshot's name there."
                type: string
              beforeUpgrade:
                description: "For backup: take one before every upgrade, and otherwise only by the schedule."
                type: boolean
              clusterRef:
                description: The cluster. Left out inside a MaintenanceBundle.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: clusterRef cannot be changed
                  rule: self == oldSelf
              confirm:
                description: "For restore: the cluster's name. Every control plane's EPHEMERAL partition is wiped."
                type: string
              destination:
                description: "For backup: where it goes."
                properties:
                  ageIdentity:
                    description: "Of a source: the age private key."
                    properties:
                      secretRef:
                        description: A Secret in the same namespace. Only for the operator.
                        properties:
                          key:
                            description: >-
                              By default `config` for a talosconfig, and otherwise the name of the field that
                              refers to it.
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9.-]+$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  ageRecipients:
                    description: "Of a destination: encrypt to these age public keys."
                    items:
                      type: string
                    type: array
                  s3:
                    description: A bucket.
                    properties:
                      bucket:
                        description: Its name.
                        type: string
                      credentials:
                        description: >-
                          Text with the lines aws_access_key_id=… and aws_secret_access_key=…. Outside
                          the operator, the environment by default.
                        properties:
                          secretRef:
                            description: A Secret in the same namespace. Only for the operator.
                            properties:
                              key:
                                description: >-
                                  By default `config` for a talosconfig, and otherwise the name of the field that
                                  refers to it.
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9.-]+$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - secretRef
                        type: object
                      endpoint:
                        description: The server's URL; Amazon's by default.
                        type: string
                      prefix:
                        description: A folder in it.
                        type: string
                      region:
                        description: us-east-1 by default.
                        type: string
                    required:
                    - bucket
                    type: object
                  unencrypted:
                    description: "Of a destination in S3: send the backup without ageRecipients, although it holds all of the cluster's secrets."
                    type: boolean
                required:
                - s3
                type: object
              keep:
                description: >-
                  How many of its newest backups stay; all by default. A schedule deletes only
                  the backups that it made.
                minimum: 1
                type: integer
              lostNodes:
                description: "For restore: control planes that are dead for good, and are not waited for."
                items:
                  type: string
                type: array
              maxRetry:
                description: >-
                  All attempts at one step, the first included. By default the cluster's
                  rollout.maxRetry.
                maximum: 100
                minimum: 1
                type: integer
              operation:
                description: backup, restore or defrag.
                enum:
                - backup
                - restore
                - defrag
                type: string
              runAgain:
                description: "For restore: do it although an earlier document did the very same. Without this, a renamed document does not run again."
                type: boolean
              schedule:
                description: "Repeats it: five crontab fields, or @daily and its kin."
                maxLength: 256
                minLength: 1
                type: string
              source:
                description: "For restore: where the snapshot lies."
                properties:
                  ageIdentity:
                    description: "Of a source: the age private key."
                    properties:
                      secretRef:
                        description: A Secret in the same namespace. Only for the operator.
                        properties:
                          key:
                            description: >-
                              By default `config` for a talosconfig, and otherwise the name of the field that
                              refers to it.
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9.-]+$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  ageRecipients:
                    description: "Of a destination: encrypt to these age public keys."
                    items:
                      type: string
                    type: array
                  s3:
                    description: A bucket.
                    properties:
                      bucket:
                        description: Its name.
                        type: string
                      credentials:
                        description: >-
                          Text with the lines aws_access_key_id=… and aws_secret_access_key=…. Outside
                          the operator, the environment by default.
                        properties:
                          secretRef:
                            description: A Secret in the same namespace. Only for the operator.
                            properties:
                              key:
                                description: >-
                                  By default `config` for a talosconfig, and otherwise the name of the field that
                                  refers to it.
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9.-]+$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - secretRef
                        type: object
                      endpoint:
                        description: The server's URL; Amazon's by default.
                        type: string
                      prefix:
                        description: A folder in it.
                        type: string
                      region:
                        description: us-east-1 by default.
                        type: string
                    required:
                    - bucket
                    type: object
                  unencrypted:
                    description: "Of a destination in S3: send the backup without ageRecipients, although it holds all of the cluster's secrets."
                    type: boolean
                required:
                - s3
                type: object
              timezone:
                description: The IANA time zone of the schedule; UTC by default.
                maxLength: 64
                minLength: 1
                type: string
              wipeVolumes:
                description: "For restore: go on although workloads keep data on a control plane. That data is lost."
                type: boolean
            required:
            - clusterRef
            - operation
            type: object
          status:
            default:
              observedGeneration: 0
            description: How far the operation has come.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishedAt:
                description: When it ended. It deletes itself operationTTL later.
                type: string
              jobName:
                description: The Job of the latest Talos step.
                type: string
              nextRun:
                description: When its schedule is next due.
                type: string
              nodes:
                description: Each node, in the order of the roll.
                items:
                  properties:
                    attempt:
                      description: The attempts at that step so far.
                      minimum: 0
                      type: integer
                    name:
                      description: The node's name.
                      type: string
                    phase:
                      description: Pending, Running, Failed, Succeeded or Skipped.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Cancelled
                      - Superseded
                      - Scheduled
                      - Failed
                      - Skipped
                      type: string
                    step:
                      description: The step that is running or next.
                      type: string
                  required:
                  - attempt
                  - name
                  - phase
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedHash:
                description: "Of a MachineConfigSync: the hash of the config on the node that was synced last."
                type: string
              phase:
                description: >-
                  Pending, Scheduled, Running, Failed (waits for a person), Succeeded, Cancelled
                  or Superseded.
                enum:
                - Pending
                - Running
                - Succeeded
                - Cancelled
                - Superseded
                - Scheduled
                - Failed
                - Skipped
                type: string
              progress:
                description: The roll in short.
                properties:
                  completedNodes:
                    description: The nodes that are done.
                    items:
                      type: string
                    type: array
                  currentNode:
                    description: The node in flight, or the first of several.
                    type: string
                  failedNode:
                    description: The node that a person must look at.
                    type: string
                  phase:
                    description: The step that the current node is at.
                    type: string
                  summary:
                    description: Nodes done, out of all.
                    type: string
                required:
                - completedNodes
                - summary
                type: object
              repeat:
                description: >-
                  An operation of this name and spec has run before, so this one does nothing and
                  is not deleted.
                type: boolean
              result:
                description: What its last step found or made, such as a backup's name or a new expiry.
                type: string
              retryCount:
                description: Failed attempts, over all nodes and steps.
                minimum: 0
                type: integer
              stages:
                description: Its stages so far. progress and nodes are about the last.
                items:
                  type: string
                type: array
              waitingFor:
                description: Why it waits.
                items:
                  properties:
                    ends:
                      default: ""
                      description: How or when it ends.
                      type: string
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
                      type: string
                    remedy:
                      default: ""
                      description: What a person can do about it.
                      type: string
                    since:
                      description: When it began.
                      type: string
                  required:
                  - message
                  - overdue
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigbackups.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: MachineConfigBackup
    plural: machineconfigbackups
    shortNames:
    - mcbackup
    singular: machineconfigbackup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.nextRun
      name: Next
      type: string
    - jsonPath: .status.result
      name: Result
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Saves the nodes' machine configs as one archive.
        properties:
          spec:
            description: Saves the nodes' machine configs as one archive.
            properties:
              clusterRef:
                description: The cluster. Left out inside a MaintenanceBundle.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: clusterRef cannot be changed
                  rule: self == oldSelf
              destination:
                description: Where it goes.
                properties:
                  ageIdentity:
                    description: "Of a source: the age private key."
                    properties:
                      secretRef:
                        description: A Secret in the same namespace. Only for the operator.
                        properties:
                          key:
                            description: >-
                              By default `config` for a talosconfig, and otherwise the name of the field that
                              refers to it.
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9.-]+$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  ageRecipients:
                    description: "Of a destination: encrypt to these age public keys."
                    items:
                      type: string
                    type: array
                  s3:
                    description: A bucket.
                    properties:
                      bucket:
                        description: Its name.
                        type: string
                      credentials:
                        description: >-
                          Text with the lines aws_access_key_id=… and aws_secret_access_key=…. Outside
                          the operator, the environment by default.
                        properties:
                          secretRef:
                            description: A Secret in the same namespace. Only for the operator.
                            properties:
                              key:
                                description: >-
                                  By default `config` for a talosconfig, and otherwise the name of the field that
                                  refers to it.
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9.-]+$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - secretRef
                        type: object
                      endpoint:
                        description: The server's URL; Amazon's by default.
                        type: string
                      prefix:
                        description: A folder in it.
                        type: string
                      region:
                        description: us-east-1 by default.
                        type: string
                    required:
                    - bucket
                    type: object
                  unencrypted:
                    description: "Of a destination in S3: send the backup without ageRecipients, although it holds all of the cluster's secrets."
                    type: boolean
                required:
                - s3
                type: object
              keep:
                description: >-
                  How many of its newest backups stay; all by default. A schedule deletes only
                  the backups that it made.
                minimum: 1
                type: integer
              maxRetry:
                description: >-
                  All attempts at one step, the first included. By default the cluster's
                  rollout.maxRetry.
                maximum: 100
                minimum: 1
                type: integer
              schedule:
                description: "Repeats it: five crontab fields, or @daily and its kin."
                maxLength: 256
                minLength: 1
                type: string
              targetNodes:
                description: Names of Kubernetes Nodes; all by default.
                items:
                  type: string
                type: array
              timezone:
                description: The IANA time zone of the schedule; UTC by default.
                maxLength: 64
                minLength: 1
                type: string
            required:
            - clusterRef
            - destination
            type: object
          status:
            default:
              observedGeneration: 0
            description: How far the operation has come.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishedAt:
                description: When it ended. It deletes itself operationTTL later.
                type: string
              jobName:
                description: The Job of the latest Talos step.
                type: string
              nextRun:
                description: When its schedule is next due.
                type: string
              nodes:
                description: Each node, in the order of the roll.
                items:
                  properties:
                    attempt:
                      description: The attempts at that step so far.
                      minimum: 0
                      type: integer
                    name:
                      description: The node's name.
                      type: string
                    phase:
                      description: Pending, Running, Failed, Succeeded or Skipped.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Cancelled
                      - Superseded
                      - Scheduled
                      - Failed
                      - Skipped
                      type: string
                    step:
                      description: The step that is running or next.
                      type: string
                  required:
                  - attempt
                  - name
                  - phase
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedHash:
                description: "Of a MachineConfigSync: the hash of the config on the node that was synced last."
                type: string
              phase:
                description: >-
                  Pending, Scheduled, Running, Failed (waits for a person), Succeeded, Cancelled
                  or Superseded.
                enum:
                - Pending
                - Running
                - Succeeded
                - Cancelled
                - Superseded
                - Scheduled
                - Failed
                - Skipped
                type: string
              progress:
                description: The roll in short.
                properties:
                  completedNodes:
                    description: The nodes that are done.
                    items:
                      type: string
                    type: array
                  currentNode:
                    description: The node in flight, or the first of several.
                    type: string
                  failedNode:
                    description: The node that a person must look at.
                    type: string
                  phase:
                    description: The step that the current node is at.
                    type: string
                  summary:
                    description: Nodes done, out of all.
                    type: string
                required:
                - completedNodes
                - summary
                type: object
              repeat:
                description: >-
                  An operation of this name and spec has run before, so this one does nothing and
                  is not deleted.
                type: boolean
              result:
                description: What its last step found or made, such as a backup's name or a new expiry.
                type: string
              retryCount:
                description: Failed attempts, over all nodes and steps.
                minimum: 0
                type: integer
              stages:
                description: Its stages so far. progress and nodes are about the last.
                items:
                  type: string
                type: array
              waitingFor:
                description: Why it waits.
                items:
                  properties:
                    ends:
                      default: ""
                      description: How or when it ends.
                      type: string
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
                      type: string
                    remedy:
                      default: ""
                      description: What a person can do about it.
                      type: string
                    since:
                      description: When it began.
                      type: string
                  required:
                  - message
                  - overdue
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigrestores.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: MachineConfigRestore
    plural: machineconfigrestores
    shortNames:
    - mcrestore
    singular: machineconfigrestore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.currentNode
      name: Node
      type: string
    - jsonPath: .status.progress.phase
      name: Step
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Brings nodes' machine configs back to those in a backup, as a sync would.
        properties:
          spec:
            description: Brings nodes' machine configs back to those in a backup, as a sync would.
            properties:
              allow:
                description: Guarded changes that it may make, exactly as the refusal names them.
                items:
                  type: string
                type: array
              backup:
                description: Its name there.
                type: string
              clusterRef:
                description: The cluster. Left out inside a MaintenanceBundle.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: clusterRef cannot be changed
                  rule: self == oldSelf
              maxRetry:
                description: >-
                  All attempts at one step, the first included. By default the cluster's
                  rollout.maxRetry.
                maximum: 100
                minimum: 1
                type: integer
              runAgain:
                description: >-
                  Do it although an earlier document did the very same. Without this, a renamed
                  document does not run again.
                type: boolean
              source:
                description: Where the backup lies.
                properties:
                  ageIdentity:
                    description: "Of a source: the age private key."
                    properties:
                      secretRef:
                        description: A Secret in the same namespace. Only for the operator.
                        properties:
                          key:
                            description: >-
                              By default `config` for a talosconfig, and otherwise the name of the field that
                              refers to it.
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9.-]+$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  ageRecipients:
                    description: "Of a destination: encrypt to these age public keys."
                    items:
                      type: string
                    type: array
                  s3:
                    description: A bucket.
                    properties:
                      bucket:
                        description: Its name.
                        type: string
                      credentials:
                        description: >-
                          Text with the lines aws_access_key_id=… and aws_secret_access_key=…. Outside
                          the operator, the environment by default.
                        properties:
                          secretRef:
                            description: A Secret in the same namespace. Only for the operator.
                            properties:
                              key:
                                description: >-
                                  By default `config` for a talosconfig, and otherwise the name of the field that
                                  refers to it.
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9.-]+$
                                type: string
                            required:
                            - name
                            type: object
                        required:
                        - secretRef
                        type: object
                      endpoint:
                        description: The server's URL; Amazon's by default.
                        type: string
                      prefix:
                        description: A folder in it.
                        type: string
                      region:
                        description: us-east-1 by default.
                        type: string
                    required:
                    - bucket
                    type: object
                  unencrypted:
                    description: "Of a destination in S3: send the backup without ageRecipients, although it holds all of the cluster's secrets."
                    type: boolean
                required:
                - s3
                type: object
              targetNodes:
                description: Names of Kubernetes Nodes; by default all that it has.
                items:
                  type: string
                type: array
            required:
            - clusterRef
            - backup
            - source
            type: object
          status:
            default:
              observedGeneration: 0
            description: How far the operation has come.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishedAt:
                description: When it ended. It deletes itself operationTTL later.
                type: string
              jobName:
                description: The Job of the latest Talos step.
                type: string
              nextRun:
                description: When its schedule is next due.
                type: string
              nodes:
                description: Each node, in the order of the roll.
                items:
                  properties:
                    attempt:
                      description: The attempts at that step so far.
                      minimum: 0
                      type: integer
                    name:
                      description: The node's name.
                      type: string
                    phase:
                      description: Pending, Running, Failed, Succeeded or Skipped.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Cancelled
                      - Superseded
                      - Scheduled
                      - Failed
                      - Skipped
                      type: string
                    step:
                      description: The step that is running or next.
                      type: string
                  required:
                  - attempt
                  - name
                  - phase
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedHash:
                description: "Of a MachineConfigSync: the hash of the config on the node that was synced last."
                type: string
              phase:
                description: >-
                  Pending, Scheduled, Running, Failed (waits for a person), Succeeded, Cancelled
                  or Superseded.
                enum:
                - Pending
                - Running
                - Succeeded
                - Cancelled
                - Superseded
                - Scheduled
                - Failed
                - Skipped
                type: string
              progress:
                description: The roll in short.
                properties:
                  completedNodes:
                    description: The nodes that are done.
                    items:
                      type: string
                    type: array
                  currentNode:
                    description: The node in flight, or the first of several.
                    type: string
                  failedNode:
                    description: The node that a person must look at.
                    type: string
                  phase:
                    description: The step that the current node is at.
                    type: string
                  summary:
                    description: Nodes done, out of all.
                    type: string
                required:
                - completedNodes
                - summary
                type: object
              repeat:
                description: >-
                  An operation of this name and spec has run before, so this one does nothing and
                  is not deleted.
                type: boolean
              result:
                description: What its last step found or made, such as a backup's name or a new expiry.
                type: string
              retryCount:
                description: Failed attempts, over all nodes and steps.
                minimum: 0
                type: integer
              stages:
                description: Its stages so far. progress and nodes are about the last.
                items:
                  type: string
                type: array
              waitingFor:
                description: Why it waits.
                items:
                  properties:
                    ends:
                      default: ""
                      description: How or when it ends.
                      type: string
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
                      type: string
                    remedy:
                      default: ""
                      description: What a person can do about it.
                      type: string
                    since:
                      description: When it began.
                      type: string
                  required:
                  - message
                  - overdue
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pkirotations.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: PKIRotation
    plural: pkirotations
    shortNames:
    - pkirot
    singular: pkirotation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.result
      name: Result
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Renews client certificates that the cluster's renewCredentials lets driftlog
          write.
        properties:
          spec:
            description: >-
              Renews client certificates that the cluster's renewCredentials lets driftlog
              write.
            properties:
              clusterRef:
                description: The cluster. Left out inside a MaintenanceBundle.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: clusterRef cannot be changed
                  rule: self == oldSelf
              credentials:
                description: talosconfig, kubeconfig or both. By default all of renewCredentials.
                items:
                  enum:
                  - talosconfig
                  - kubeconfig
                  type: string
                type: array
              maxRetry:
                description: >-
                  All attempts at one step, the first included. By default the cluster's
                  rollout.maxRetry.
                maximum: 100
                minimum: 1
                type: integer
              validFor:
                description: >-
                  How long a new talosconfig lasts; a year by default. The cluster decides it for
                  a kubeconfig.
                maxLength: 32
                pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                type: string
            required:
            - clusterRef
            type: object
          status:
            default:
              observedGeneration: 0
            description: How far the operation has come.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishedAt:
                description: When it ended. It deletes itself operationTTL later.
                type: string
              jobName:
                description: The Job of the latest Talos step.
                type: string
              nextRun:
                description: When its schedule is next due.
                type: string
              nodes:
                description: Each node, in the order of the roll.
                items:
                  properties:
                    attempt:
                      description: The attempts at that step so far.
                      minimum: 0
                      type: integer
                    name:
                      description: The node's name.
                      type: string
                    phase:
                      description: Pending, Running, Failed, Succeeded or Skipped.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Cancelled
                      - Superseded
                      - Scheduled
                      - Failed
                      - Skipped
                      type: string
                    step:
                      description: The step that is running or next.
                      type: string
                  required:
                  - attempt
                  - name
                  - phase
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedHash:
                description: "Of a MachineConfigSync: the hash of the config on the node that was synced last."
                type: string
              phase:
                description: >-
                  Pending, Scheduled, Running, Failed (waits for a person), Succeeded, Cancelled
                  or Superseded.
                enum:
                - Pending
                - Running
                - Succeeded
                - Cancelled
                - Superseded
                - Scheduled
                - Failed
                - Skipped
                type: string
              progress:
                description: The roll in short.
                properties:
                  completedNodes:
                    description: The nodes that are done.
                    items:
                      type: string
                    type: array
                  currentNode:
                    description: The node in flight, or the first of several.
                    type: string
                  failedNode:
                    description: The node that a person must look at.
                    type: string
                  phase:
                    description: The step that the current node is at.
                    type: string
                  summary:
                    description: Nodes done, out of all.
                    type: string
                required:
                - completedNodes
                - summary
                type: object
              repeat:
                description: >-
                  An operation of this name and spec has run before, so this one does nothing and
                  is not deleted.
                type: boolean
              result:
                description: What its last step found or made, such as a backup's name or a new expiry.
                type: string
              retryCount:
                description: Failed attempts, over all nodes and steps.
                minimum: 0
                type: integer
              stages:
                description: Its stages so far. progress and nodes are about the last.
                items:
                  type: string
                type: array
              waitingFor:
                description: Why it waits.
                items:
                  properties:
                    ends:
                      default: ""
                      description: How or when it ends.
                      type: string
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
                      type: string
                    remedy:
                      default: ""
                      description: What a person can do about it.
                      type: string
                    since:
                      description: When it began.
                      type: string
                  required:
                  - message
                  - overdue
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: maintenancebundles.driftlog.dev
spec:
  group: driftlog.dev
  names:
    categories:
    - driftlog
    kind: MaintenanceBundle
    plural: maintenancebundles
    shortNames:
    - bundle
    singular: maintenancebundle
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.currentNode
      name: Node
      type: string
    - jsonPath: .status.progress.phase
      name: Step
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Several operations in order, as one. The first that fails stops the rest.
        properties:
          spec:
            description: Several operations in order, as one. The first that fails stops the rest.
            properties:
              clusterRef:
                description: The cluster.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: clusterRef cannot be changed
                  rule: self == oldSelf
              maxRetry:
                description: >-
                  All attempts at one step, the first included. By default the cluster's
                  rollout.maxRetry.
                maximum: 100
                minimum: 1
                type: integer
              operations:
                description: Each has one key, with that kind's spec under it.
                items:
                  maxProperties: 1
                  minProperties: 1
                  properties:
                    etcdMaintenance:
                      description: The spec of an EtcdMaintenance.
                      properties:
                        backup:
                          description: "For restore: the snapshot's name there."
                          type: string
                        beforeUpgrade:
                          description: "For backup: take one before every upgrade, and otherwise only by the schedule."
                          type: boolean
                        confirm:
                          description: "For restore: the cluster's name. Every control plane's EPHEMERAL partition is wiped."
                          type: string
                        destination:
                          description: "For backup: where it goes."
                          properties:
                            ageIdentity:
                              description: "Of a source: the age private key."
                              properties:
                                secretRef:
                                  description: A Secret in the same namespace. Only for the operator.
                                  properties:
                                    key:
                                      description: >-
                                        By default `config` for a talosconfig, and otherwise the name of the field that
                                        refers to it.
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      minLength: 1
                                      pattern: ^[a-z0-9.-]+$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            ageRecipients:
                              description: "Of a destination: encrypt to these age public keys."
                              items:
                                type: string
                              type: array
                            s3:
                              description: A bucket.
                              properties:
                                bucket:
                                  description: Its name.
                                  type: string
                                credentials:
                                  description: >-
                                    Text with the lines aws_access_key_id=… and aws_secret_access_key=…. Outside
                                    the operator, the environment by default.
                                  properties:
                                    secretRef:
                                      description: A Secret in the same namespace. Only for the operator.
                                      properties:
                                        key:
                                          description: >-
                                            By default `config` for a talosconfig, and otherwise the name of the field that
                                            refers to it.
                                          type: string
                                        name:
                                          description: The Secret's name.
                                          maxLength: 253
                                          minLength: 1
                                          pattern: ^[a-z0-9.-]+$
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - secretRef
                                  type: object
                                endpoint:
                                  description: The server's URL; Amazon's by default.
                                  type: string
                                prefix:
                                  description: A folder in it.
                                  type: string
                                region:
                                  description: us-east-1 by default.
                                  type: string
                              required:
                              - bucket
                              type: object
                            unencrypted:
                              description: "Of a destination in S3: send the backup without ageRecipients, although it holds all of the cluster's secrets."
                              type: boolean
                          required:
                          - s3
                          type: object
                        keep:
                          description: >-
                            How many of its newest backups stay; all by default. A schedule deletes only
                            the backups that it made.
                          minimum: 1
                          type: integer
                        lostNodes:
                          description: "For restore: control planes that are dead for good, and are not waited for."
                          items:
                            type: string
                          type: array
                        maxRetry:
                          description: >-
                            All attempts at one step, the first included. By default the cluster's
                            rollout.maxRetry.
                          maximum: 100
                          minimum: 1
                          type: integer
                        operation:
                          description: backup, restore or defrag.
                          enum:
                          - backup
                          - restore
                          - defrag
                          type: string
                        runAgain:
                          description: "For restore: do it although an earlier document did the very same. Without this, a renamed document does not run again."
                          type: boolean
                        schedule:
                          description: "Repeats it: five crontab fields, or @daily and its kin."
                          maxLength: 256
                          minLength: 1
                          type: string
                        source:
                          description: "For restore: where the snapshot lies."
                          properties:
                            ageIdentity:
                              description: "Of a source: the age private key."
                              properties:
                                secretRef:
                                  description: A Secret in the same namespace. Only for the operator.
                                  properties:
                                    key:
                                      description: >-
                                        By default `config` for a talosconfig, and otherwise the name of the field that
                                        refers to it.
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      minLength: 1
                                      pattern: ^[a-z0-9.-]+$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            ageRecipients:
                              description: "Of a destination: encrypt to these age public keys."
                              items:
                                type: string
                              type: array
                            s3:
                              description: A bucket.
                              properties:
                                bucket:
                                  description: Its name.
                                  type: string
                                credentials:
                                  description: >-
                                    Text with the lines aws_access_key_id=… and aws_secret_access_key=…. Outside
                                    the operator, the environment by default.
                                  properties:
                                    secretRef:
                                      description: A Secret in the same namespace. Only for the operator.
                                      properties:
                                        key:
                                          description: >-
                                            By default `config` for a talosconfig, and otherwise the name of the field that
                                            refers to it.
                                          type: string
                                        name:
                                          description: The Secret's name.
                                          maxLength: 253
                                          minLength: 1
                                          pattern: ^[a-z0-9.-]+$
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - secretRef
                                  type: object
                                endpoint:
                                  description: The server's URL; Amazon's by default.
                                  type: string
                                prefix:
                                  description: A folder in it.
                                  type: string
                                region:
                                  description: us-east-1 by default.
                                  type: string
                              required:
                              - bucket
                              type: object
                            unencrypted:
                              description: "Of a destination in S3: send the backup without ageRecipients, although it holds all of the cluster's secrets."
                              type: boolean
                          required:
                          - s3
                          type: object
                        timezone:
                          description: The IANA time zone of the schedule; UTC by default.
                          maxLength: 64
                          minLength: 1
                          type: string
                        wipeVolumes:
                          description: "For restore: go on although workloads keep data on a control plane. That data is lost."
                          type: boolean
                      required:
                      - operation
                      type: object
                    machineConfigBackup:
                      description: The spec of a MachineConfigBackup.
                      properties:
                        destination:
                          description: Where it goes.
                          properties:
                            ageIdentity:
                              description: "Of a source: the age private key."
                              properties:
                                secretRef:
                                  description: A Secret in the same namespace. Only for the operator.
                                  properties:
                                    key:
                                      description: >-
                                        By default `config` for a talosconfig, and otherwise the name of the field that
                                        refers to it.
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      minLength: 1
                                      pattern: ^[a-z0-9.-]+$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            ageRecipients:
                              description: "Of a destination: encrypt to these age public keys."
                              items:
                                type: string
                              type: array
                            s3:
                              description: A bucket.
                              properties:
                                bucket:
                                  description: Its name.
                                  type: string
                                credentials:
                                  description: >-
                                    Text with the lines aws_access_key_id=… and aws_secret_access_key=…. Outside
                                    the operator, the environment by default.
                                  properties:
                                    secretRef:
                                      description: A Secret in the same namespace. Only for the operator.
                                      properties:
                                        key:
                                          description: >-
                                            By default `config` for a talosconfig, and otherwise the name of the field that
                                            refers to it.
                                          type: string
                                        name:
                                          description: The Secret's name.
                                          maxLength: 253
                                          minLength: 1
                                          pattern: ^[a-z0-9.-]+$
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - secretRef
                                  type: object
                                endpoint:
                                  description: The server's URL; Amazon's by default.
                                  type: string
                                prefix:
                                  description: A folder in it.
                                  type: string
                                region:
                                  description: us-east-1 by default.
                                  type: string
                              required:
                              - bucket
                              type: object
                            unencrypted:
                              description: "Of a destination in S3: send the backup without ageRecipients, although it holds all of the cluster's secrets."
                              type: boolean
                          required:
                          - s3
                          type: object
                        keep:
                          description: >-
                            How many of its newest backups stay; all by default. A schedule deletes only
                            the backups that it made.
                          minimum: 1
                          type: integer
                        maxRetry:
                          description: >-
                            All attempts at one step, the first included. By default the cluster's
                            rollout.maxRetry.
                          maximum: 100
                          minimum: 1
                          type: integer
                        schedule:
                          description: "Repeats it: five crontab fields, or @daily and its kin."
                          maxLength: 256
                          minLength: 1
                          type: string
                        targetNodes:
                          description: Names of Kubernetes Nodes; all by default.
                          items:
                            type: string
                          type: array
                        timezone:
                          description: The IANA time zone of the schedule; UTC by default.
                          maxLength: 64
                          minLength: 1
                          type: string
                      required:
                      - destination
                      type: object
                    machineConfigRestore:
                      description: The spec of a MachineConfigRestore.
                      properties:
                        allow:
                          description: Guarded changes that it may make, exactly as the refusal names them.
                          items:
                            type: string
                          type: array
                        backup:
                          description: Its name there.
                          type: string
                        maxRetry:
                          description: >-
                            All attempts at one step, the first included. By default the cluster's
                            rollout.maxRetry.
                          maximum: 100
                          minimum: 1
                          type: integer
                        runAgain:
                          description: >-
                            Do it although an earlier document did the very same. Without this, a renamed
                            document does not run again.
                          type: boolean
                        source:
                          description: Where the backup lies.
                          properties:
                            ageIdentity:
                              description: "Of a source: the age private key."
                              properties:
                                secretRef:
                                  description: A Secret in the same namespace. Only for the operator.
                                  properties:
                                    key:
                                      description: >-
                                        By default `config` for a talosconfig, and otherwise the name of the field that
                                        refers to it.
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      minLength: 1
                                      pattern: ^[a-z0-9.-]+$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - secretRef
                              type: object
                            ageRecipients:
                              description: "Of a destination: encrypt to these age public keys."
                              items:
                                type: string
                              type: array
                            s3:
                              description: A bucket.
                              properties:
                                bucket:
                                  description: Its name.
                                  type: string
                                credentials:
                                  description: >-
                                    Text with the lines aws_access_key_id=… and aws_secret_access_key=…. Outside
                                    the operator, the environment by default.
                                  properties:
                                    secretRef:
                                      description: A Secret in the same namespace. Only for the operator.
                                      properties:
                                        key:
                                          description: >-
                                            By default `config` for a talosconfig, and otherwise the name of the field that
                                            refers to it.
                                          type: string
                                        name:
                                          description: The Secret's name.
                                          maxLength: 253
                                          minLength: 1
                                          pattern: ^[a-z0-9.-]+$
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - secretRef
                                  type: object
                                endpoint:
                                  description: The server's URL; Amazon's by default.
                                  type: string
                                prefix:
                                  description: A folder in it.
                                  type: string
                                region:
                                  description: us-east-1 by default.
                                  type: string
                              required:
                              - bucket
                              type: object
                            unencrypted:
                              description: "Of a destination in S3: send the backup without ageRecipients, although it holds all of the cluster's secrets."
                              type: boolean
                          required:
                          - s3
                          type: object
                        targetNodes:
                          description: Names of Kubernetes Nodes; by default all that it has.
                          items:
                            type: string
                          type: array
                      required:
                      - backup
                      - source
                      type: object
                    nodeMaintenance:
                      description: The spec of a NodeMaintenance.
                      properties:
                        allow:
                          description: Guarded changes that it may make, exactly as the refusal names them.
                          items:
                            type: string
                          type: array
                        maxRetry:
                          description: >-
                            All attempts at one step, the first included. By default the cluster's
                            rollout.maxRetry.
                          maximum: 100
                          minimum: 1
                          type: integer
                        operation:
                          description: patch or drain.
                          enum:
                          - patch
                          - drain
                          type: string
                        patch:
                          description: A patch as talosctl takes it.
                          properties:
                            secretRef:
                              description: A Secret in the same namespace. Only for the operator.
                              properties:
                                key:
                                  description: >-
                                    By default `config` for a talosconfig, and otherwise the name of the field that
                                    refers to it.
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  minLength: 1
                                  pattern: ^[a-z0-9.-]+$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        targetNodes:
                          description: "Names of Kubernetes Nodes: one for drain, and all by default for patch."
                          items:
                            type: string
                          type: array
                      required:
                      - operation
                      type: object
                    nodeOperation:
                      description: The spec of a NodeOperation.
                      properties:
                        certFingerprint:
                          description: "For scale-up: the fingerprint on the machine's console."
                          type: string
                        insecure:
                          description: "For scale-up, in place of certFingerprint: send the cluster's secrets to whatever answers at the address."
                          type: boolean
                        maxRetry:
                          description: >-
                            All attempts at one step, the first included. By default the cluster's
                            rollout.maxRetry.
                          maximum: 100
                          minimum: 1
                          type: integer
                        nodeRole:
                          description: "For scale-up: controlplane or worker."
                          enum:
                          - controlplane
                          - worker
                          type: string
                        operation:
                          description: scale-up, decommission, reboot or rollback.
                          enum:
                          - scale-up
                          - decommission
                          - reboot
                          - rollback
                          type: string
                        performWipe:
                          description: "For decommission: erase its config and /var, before it is powered off. User volumes and other disks stay."
                          type: boolean
                        runAgain:
                          description: "For rollback and performWipe: do it although an earlier document did the very same. Without this, a renamed document does not run again."
                          type: boolean
                        targetNodeIP:
                          description: "For scale-up: where the machine waits in maintenance mode."
                          type: string
                        targetNodes:
                          description: "Names of Kubernetes Nodes. For scale-up, at most one: the node whose own config or patch is used."
                          items:
                            type: string
                          type: array
                      required:
                      - operation
                      type: object
                    pkiRotation:
                      description: The spec of a PKIRotation.
                      properties:
                        credentials:
                          description: talosconfig, kubeconfig or both. By default all of renewCredentials.
                          items:
                            enum:
                            - talosconfig
                            - kubeconfig
                            type: string
                          type: array
                        maxRetry:
                          description: >-
                            All attempts at one step, the first included. By default the cluster's
                            rollout.maxRetry.
                          maximum: 100
                          minimum: 1
                          type: integer
                        validFor:
                          description: >-
                            How long a new talosconfig lasts; a year by default. The cluster decides it for
                            a kubeconfig.
                          maxLength: 32
                          pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                          type: string
                      type: object
                  type: object
                maxItems: 100
                minItems: 1
                type: array
            required:
            - clusterRef
            - operations
            type: object
          status:
            default:
              observedGeneration: 0
            description: How far the operation has come.
            properties:
              conditions:
                description: The standard conditions, of which Ready sums up the rest.
                items:
                  description: A standard condition.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that it was judged for.
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What it is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishedAt:
                description: When it ended. It deletes itself operationTTL later.
                type: string
              jobName:
                description: The Job of the latest Talos step.
                type: string
              nextRun:
                description: When its schedule is next due.
                type: string
              nodes:
                description: Each node, in the order of the roll.
                items:
                  properties:
                    attempt:
                      description: The attempts at that step so far.
                      minimum: 0
                      type: integer
                    name:
                      description: The node's name.
                      type: string
                    phase:
                      description: Pending, Running, Failed, Succeeded or Skipped.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Cancelled
                      - Superseded
                      - Scheduled
                      - Failed
                      - Skipped
                      type: string
                    step:
                      description: The step that is running or next.
                      type: string
                  required:
                  - attempt
                  - name
                  - phase
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedHash:
                description: "Of a MachineConfigSync: the hash of the config on the node that was synced last."
                type: string
              phase:
                description: >-
                  Pending, Scheduled, Running, Failed (waits for a person), Succeeded, Cancelled
                  or Superseded.
                enum:
                - Pending
                - Running
                - Succeeded
                - Cancelled
                - Superseded
                - Scheduled
                - Failed
                - Skipped
                type: string
              progress:
                description: The roll in short.
                properties:
                  completedNodes:
                    description: The nodes that are done.
                    items:
                      type: string
                    type: array
                  currentNode:
                    description: The node in flight, or the first of several.
                    type: string
                  failedNode:
                    description: The node that a person must look at.
                    type: string
                  phase:
                    description: The step that the current node is at.
                    type: string
                  summary:
                    description: Nodes done, out of all.
                    type: string
                required:
                - completedNodes
                - summary
                type: object
              repeat:
                description: >-
                  An operation of this name and spec has run before, so this one does nothing and
                  is not deleted.
                type: boolean
              result:
                description: What its last step found or made, such as a backup's name or a new expiry.
                type: string
              retryCount:
                description: Failed attempts, over all nodes and steps.
                minimum: 0
                type: integer
              stages:
                description: Its stages so far. progress and nodes are about the last.
                items:
                  type: string
                type: array
              waitingFor:
                description: Why it waits.
                items:
                  properties:
                    ends:
                      default: ""
                      description: How or when it ends.
                      type: string
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
                      type: string
                    remedy:
                      default: ""
                      description: What a person can do about it.
                      type: string
                    since:
                      description: When it began.
                      type: string
                  required:
                  - message
                  - overdue
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: viewerrequests.driftlog.dev
spec:
  group: driftlog.dev
  names:
    kind: ViewerRequest
    plural: viewerrequests
    singular: viewerrequest
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A command's request to the operator. The command creates it and deletes it; do
          not write one by hand.
        properties:
          spec:
            description: >-
              A command's request to the operator. The command creates it and deletes it; do
              not write one by hand.
            properties:
              body:
                description: The order or the operation, as JSON.
                type: string
              operator:
                description: The operator that is to answer. By default any that watches the namespace.
                type: string
              part:
                default: 0
                description: The part of the answer that the command waits for.
                minimum: 0
                type: integer
              path:
                description: The route of the HTTP API, with its parameters.
                type: string
            required:
            - path
            type: object
          status:
            description: One part of the operator's answer.
            properties:
              code:
                default: 0
                description: The HTTP status, or 0 while the request has not been carried out.
                maximum: 65535
                minimum: 0
                type: integer
              data:
                default: ""
                description: This part of the body, gzipped, in base64.
                type: string
              headers:
                additionalProperties:
                  type: string
                default: {}
                description: driftlog's own HTTP headers.
                type: object
              more:
                default: false
                description: Whether another part follows.
                type: boolean
              operator:
                default: ""
                description: The operator that answers.
                type: string
              part:
                default: 0
                description: Which part this is, from 0.
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operatorrequests.driftlog.dev
spec:
  group: driftlog.dev
  names:
    kind: OperatorRequest
    plural: operatorrequests
    singular: operatorrequest
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A command's request to the operator. The command creates it and deletes it; do
          not write one by hand.
        properties:
          spec:
            description: >-
              A command's request to the operator. The command creates it and deletes it; do
              not write one by hand.
            properties:
              body:
                description: The order or the operation, as JSON.
                type: string
              operator:
                description: The operator that is to answer. By default any that watches the namespace.
                type: string
              part:
                default: 0
                description: The part of the answer that the command waits for.
                minimum: 0
                type: integer
              path:
                description: The route of the HTTP API, with its parameters.
                type: string
            required:
            - path
            type: object
          status:
            description: One part of the operator's answer.
            properties:
              code:
                default: 0
                description: The HTTP status, or 0 while the request has not been carried out.
                maximum: 65535
                minimum: 0
                type: integer
              data:
                default: ""
                description: This part of the body, gzipped, in base64.
                type: string
              headers:
                additionalProperties:
                  type: string
                default: {}
                description: driftlog's own HTTP headers.
                type: object
              more:
                default: false
                description: Whether another part follows.
                type: boolean
              operator:
                default: ""
                description: The operator that answers.
                type: string
              part:
                default: 0
                description: Which part this is, from 0.
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: adminrequests.driftlog.dev
spec:
  group: driftlog.dev
  names:
    kind: AdminRequest
    plural: adminrequests
    singular: adminrequest
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A command's request to the operator. The command creates it and deletes it; do
          not write one by hand.
        properties:
          spec:
            description: >-
              A command's request to the operator. The command creates it and deletes it; do
              not write one by hand.
            properties:
              body:
                description: The order or the operation, as JSON.
                type: string
              operator:
                description: The operator that is to answer. By default any that watches the namespace.
                type: string
              part:
                default: 0
                description: The part of the answer that the command waits for.
                minimum: 0
                type: integer
              path:
                description: The route of the HTTP API, with its parameters.
                type: string
            required:
            - path
            type: object
          status:
            description: One part of the operator's answer.
            properties:
              code:
                default: 0
                description: The HTTP status, or 0 while the request has not been carried out.
                maximum: 65535
                minimum: 0
                type: integer
              data:
                default: ""
                description: This part of the body, gzipped, in base64.
                type: string
              headers:
                additionalProperties:
                  type: string
                default: {}
                description: driftlog's own HTTP headers.
                type: object
              more:
                default: false
                description: Whether another part follows.
                type: boolean
              operator:
                default: ""
                description: The operator that answers.
                type: string
              part:
                default: 0
                description: Which part this is, from 0.
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
