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
              drift:
                default:
                  versions: correct
                description: What to do about drift.
                properties:
                  versions:
                    default: correct
                    description: "For the Talos version, the schematic and the Kubernetes version: correct, report or ignore."
                    enum:
                    - correct
                    - report
                    - ignore
                    type: string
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
                        description: By default `config` for a talosconfig and `kubeconfig` for a kubeconfig.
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
                  The Kubernetes release that every kubelet should run. Drift from it is
                  reported, not corrected.
                maxLength: 63
                pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                type: string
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
                    schematic:
                      description: Their schematic.
                      maxLength: 64
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                    selector:
                      description: The nodes that this is for.
                      minProperties: 1
                      properties:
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
                  - message: set talosVersion, schematic or installer
                    rule: has(self.talosVersion) || has(self.schematic) || has(self.installer)
                maxItems: 1000
                type: array
              paused:
                default: false
                description: No new node begins while this is true. A node in flight is finished.
                type: boolean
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
                  drainTimeout:
                    default: 10m
                    description: The one deadline for evicting a node's pods and detaching their volumes.
                    maxLength: 32
                    pattern: ^(0|([0-9]{1,6}(ms|s|m|h|d))+)$
                    type: string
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
                type: object
              schematic:
                description: >-
                  The Image Factory schematic that every node should run. By default each keeps
                  its own.
                maxLength: 64
                pattern: ^[0-9a-fA-F]{64}$
                type: string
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
                        description: By default `config` for a talosconfig and `kubeconfig` for a kubeconfig.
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
            type: object
            x-kubernetes-validations:
            - message: schematic is not the one in the installer's name; give only one of the two
              rule: "!has(self.schematic) || !has(self.installer) || self.installer.endsWith(self.schematic)"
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
                    talos:
                      description: The Talos release that it runs.
                      type: string
                  required:
                  - health
                  - name
                  - role
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about.
                type: integer
              observedKubernetesVersion:
                description: The kubelet releases that the nodes run, oldest first.
                type: string
              observedTalosVersion:
                description: The Talos releases that the nodes run, oldest first.
                type: string
              waitingFor:
                description: Why something waits.
                items:
                  properties:
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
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
                type: string
              nodes:
                description: The nodes that differ or did.
                items:
                  description: How one node differs from the spec.
                  properties:
                    declared:
                      description: What the spec asks for.
                      type: string
                    name:
                      description: The node's name.
                      type: string
                    observed:
                      description: What the node runs.
                      type: string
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
        description: One rolling upgrade of a cluster.
        properties:
          spec:
            description: One rolling upgrade of a cluster.
            properties:
              allowDowngrade:
                default: false
                description: Lets a node that is ahead of the target go back, by one minor at most.
                type: boolean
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
              maxRetry:
                description: >-
                  All attempts at one step, the first included. By default the cluster's
                  rollout.maxRetry.
                maximum: 100
                minimum: 1
                type: integer
              rollingStrategy:
                default: parallel
                description: >-
                  sequential takes one worker at a time, parallel up to the cluster's
                  maxUnavailable.
                enum:
                - sequential
                - parallel
                type: string
              targetTalosVersion:
                description: >-
                  The Talos release to move to. Left out, each node moves to what the cluster
                  declares for it.
                maxLength: 63
                pattern: ^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$
                type: string
              upgradeType:
                default: talos
                description: What is upgraded. By default it follows from which targets are set.
                enum:
                - talos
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
              phase:
                description: >-
                  Pending, Running, Failed (waits for a person), Succeeded, Cancelled or
                  Superseded.
                enum:
                - Pending
                - Running
                - Succeeded
                - Cancelled
                - Superseded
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
              retryCount:
                description: Failed attempts, over all nodes and steps.
                minimum: 0
                type: integer
              waitingFor:
                description: Why it waits.
                items:
                  properties:
                    message:
                      description: What is awaited, and what ends the wait.
                      type: string
                    overdue:
                      description: Whether it has outlasted rollout.nodeTimeout.
                      type: boolean
                    reason:
                      description: Its name in the runbook.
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
