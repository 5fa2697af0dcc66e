# Made from nodeherd's types by `UPDATE_DOCUMENTS=1 cargo test`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodegroups.nodeherd.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodeherd.io
  scope: Cluster
  names:
    kind: NodeGroup
    listKind: NodeGroupList
    plural: nodegroups
    singular: nodegroup
    shortNames:
    - ng
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.ready
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Nodes
      type: integer
      jsonPath: .status.ready
    - name: Target
      type: integer
      jsonPath: .status.targetSize
    - name: Min
      type: integer
      jsonPath: .spec.minSize
      priority: 1
    - name: Max
      type: integer
      jsonPath: .spec.maxSize
    - name: Type
      type: string
      jsonPath: .spec.machineType
    - name: Paused
      type: boolean
      jsonPath: .status.paused
      priority: 1
    - name: State
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A group of VMs that nodeherd launches and joins to this cluster.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 40
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
          spec:
            type: object
            description: What a group's VMs look like, and the bounds on how many there are.
            required:
            - machineType
            - zones
            - maxSize
            properties:
              name:
                type: string
                description: It can be left out. If given, it must be `metadata.name`.
              machineType:
                type: string
                description: A machine type from the configuration. Changing it replaces the VMs.
              zones:
                type: array
                items:
                  type: string
                description: >-
                  Zones from the configuration. The VMs in a zone that is taken off the list are
                  replaced in the others.
                minItems: 1
              zoneOrder:
                type: string
                enum:
                - balanced
                - ordered
                description: "`balanced` spreads VMs evenly. `ordered` uses a later zone only when the earlier ones are full."
              placement:
                type: string
                enum:
                - any
                - spread
                description: "`spread` puts each VM on a different physical host."
              maxSize:
                type: integer
                format: int32
                description: The highest target size.
                maximum: 50000
                minimum: 0
              minSize:
                type: integer
                format: int32
                description: The lowest target size. A new group starts at it.
                minimum: 0
              scaledBy:
                type: string
                description: Who sets a group's target. A person always may.
                enum:
                - api
                - clusterAutoscaler
                - pendingPods
              warmPool:
                type: integer
                format: int32
                description: >-
                  VMs that are kept joined and parked, beside the target, for scale-ups to take
                  first.
                maximum: 1000
                minimum: 0
              scaleDown:
                type: object
                description: Which nodes a `pendingPods` group gives up, and when.
                properties:
                  when:
                    type: string
                    enum:
                    - underused
                    - empty
                    - never
                    description: "`empty` nodes, also `underused` ones whose pods fit elsewhere, or `never`."
                  after:
                    type: string
                    description: >-
                      How long a node must be unneeded, and how long nothing is removed after a
                      scale-up.
                  replace:
                    type: boolean
                    description: "Whether nodes are replaced by one that costs less. Default: true with `sizing`, and else false."
              sizing:
                type: object
                description: Makes each VM for pending pods as large as they need.
                properties:
                  cpus:
                    type: object
                    required:
                    - min
                    - max
                    properties:
                      min:
                        type: integer
                        format: int32
                        description: The fewest.
                        maximum: 4096
                        minimum: 1
                      max:
                        type: integer
                        format: int32
                        description: The most.
                        maximum: 4096
                        minimum: 1
                    description: How many CPUs a VM may have.
                  memory:
                    type: object
                    required:
                    - min
                    - max
                    properties:
                      min:
                        type: string
                        description: >-
                          A size such as `4Gi`. Units are powers of 1024 however they are spelled, as
                          hypervisors read them.
                      max:
                        type: string
                        description: >-
                          A size such as `4Gi`. Units are powers of 1024 however they are spelled, as
                          hypervisors read them.
                    description: How much memory a VM may have.
                  machineTypes:
                    type: array
                    items:
                      type: string
                    description: The machine types to choose from, in place of the ranges.
              limits:
                type: object
                description: >-
                  The most that a group's VMs may have together. A VM counts until its machine is
                  gone.
                properties:
                  cpus:
                    type: integer
                    format: int64
                    description: The most CPUs.
                    minimum: 0
                  memory:
                    type: string
                    description: >-
                      A size such as `4Gi`. Units are powers of 1024 however they are spelled, as
                      hypervisors read them.
              weight:
                type: integer
                format: int32
                description: Of the groups that a pod fits, the one with the highest is tried first.
                maximum: 100
                minimum: 0
              schedules:
                type: array
                items:
                  type: object
                  description: Raises the group's minimum, or its warm pool, for a time.
                  required:
                  - name
                  - cron
                  - for
                  properties:
                    name:
                      type: string
                      description: Unique in the group.
                    cron:
                      type: string
                      description: "When the nodes are to be Ready: minute, hour, day of the month, month and day of the week."
                    for:
                      type: string
                      description: How long they are to stay Ready.
                    timeZone:
                      type: string
                      description: "Default: UTC."
                    minSize:
                      type: integer
                      format: int32
                      description: What the group's `minSize` is raised to.
                      minimum: 0
                    warmPool:
                      type: integer
                      format: int32
                      description: What the group's `warmPool` is raised to.
                      minimum: 0
                description: >-
                  While one is active, it raises `minSize` or `warmPool`. Of several, the highest
                  counts.
              headroom:
                type: object
                description: Room that a `pendingPods` group keeps free for pods that are not there yet.
                required:
                - pods
                properties:
                  pods:
                    type: integer
                    format: int32
                    description: For how many pods.
                    maximum: 1000
                    minimum: 0
                  cpu:
                    x-kubernetes-int-or-string: true
                    description: What each of them requests.
                  memory:
                    type: string
                    description: >-
                      A size such as `4Gi`. Units are powers of 1024 however they are spelled, as
                      hypervisors read them.
              maxAge:
                type: string
                description: VMs are replaced in the last tenth of this time, the oldest first.
              disruption:
                type: object
                description: >-
                  Governs expiry, consolidation and rolls. It holds back no repair, and nothing
                  that is asked for by name.
                properties:
                  budget:
                    x-kubernetes-int-or-string: true
                    description: >-
                      How many nodes may be out at once. A share of the target is rounded down, to no
                      less than 1.
                  windows:
                    type: array
                    items:
                      type: object
                      required:
                      - cron
                      - for
                      properties:
                        cron:
                          type: string
                          description: "When it opens: minute, hour, day of the month, month and day of the week."
                        for:
                          type: string
                          description: How long it stays open.
                        timeZone:
                          type: string
                          description: "Default: UTC."
                    description: If there are any, nothing starts outside of them.
              maxSurge:
                x-kubernetes-int-or-string: true
                description: Extra machines while VMs are replaced. Default 1.
              maxUnavailable:
                x-kubernetes-int-or-string: true
                description: Nodes that may be missing while VMs are replaced. Default 0.
              repair:
                type: object
                properties:
                  enabled:
                    type: boolean
                    description: >-
                      Whether unhealthy nodes are restarted or replaced. If false, they are only
                      reported.
                  after:
                    type: string
                    description: How long a node may stay NotReady.
                  keepFailed:
                    type: string
                    description: How long the machine of a failed VM is kept for debugging; one at a time.
                description: What is done about unhealthy nodes.
              drain:
                type: object
                properties:
                  deadline:
                    type: string
                    description: >-
                      How long a node that is leaving waits for its pods to finish. Without it, there
                      is no limit.
                  localVolumes:
                    type: string
                    description: Whether a node with data on its disks stays, or may leave and lose that data.
                    enum:
                    - keep
                    - discard
                  emptyDirs:
                    type: string
                    description: >-
                      Whether a pod with an `emptyDir` on disk stops an automatic scale-down, or may
                      be moved and lose those files.
                    enum:
                    - keep
                    - discard
                  ignore:
                    type: array
                    items:
                      type: object
                      description: Matches a pod that has all that is given.
                      properties:
                        namespace:
                          type: string
                          description: The pod's namespace.
                        ownerKind:
                          type: string
                          description: The kind of the pod's controller.
                        labels:
                          type: object
                          description: Labels that the pod has.
                          additionalProperties:
                            type: string
                    description: Pods that hold no node.
                description: What may hold up a node's removal.
              labels:
                type: object
                description: Labels of the Nodes. An edit changes them on the existing Nodes.
                additionalProperties:
                  type: string
              taints:
                type: array
                items:
                  type: object
                  required:
                  - key
                  - effect
                  properties:
                    key:
                      type: string
                      description: The taint's key.
                    value:
                      type: string
                      description: The taint's value, if it has one.
                    effect:
                      type: string
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      description: What it does to pods that do not tolerate it.
                description: Taints of the Nodes. An edit changes them on the existing Nodes.
              startupTaints:
                type: array
                items:
                  type: object
                  required:
                  - key
                  - effect
                  properties:
                    key:
                      type: string
                      description: The taint's key.
                    value:
                      type: string
                      description: The taint's value, if it has one.
                    effect:
                      type: string
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      description: What it does to pods that do not tolerate it.
                description: >-
                  Set at registration, for something else to remove. The VM is Ready once they
                  are gone.
              kubeletArgs:
                type: object
                description: Kubelet flags, without the leading dashes.
                additionalProperties:
                  type: string
              kubernetesVersion:
                type: string
                description: "The version that new VMs install. Default: the cluster's."
              image:
                type: string
                description: "An image or an alias of the zone. Default: the zone's image."
              cloudInit:
                type: string
                description: >-
                  Cloud-config, a `#!` script, a Jinja template or a MIME archive. Whoever can
                  read the resource can read it, so put passwords in `cloudInitSecret`.
              mounts:
                type: array
                items:
                  type: object
                  required:
                  - hostPath
                  - guestPath
                  properties:
                    hostPath:
                      type: string
                      description: An absolute path under one of the zone's `mount_roots`.
                    guestPath:
                      type: string
                      description: An absolute path in the VM.
                description: Host folders to mount in each VM. Only in Multipass zones.
              cloudInitSecret:
                type: object
                description: Takes `cloudInit` from a Secret. Changing its text replaces the VMs.
                required:
                - name
                - key
                properties:
                  name:
                    type: string
                    description: >-
                      The Secret's name. It must have the label `nodeherd.io/cloud-init`, and be in
                      `kube.secrets_namespace`.
                  key:
                    type: string
                    description: The key that holds the user data.
              replicas:
                type: integer
                format: int32
                minimum: 0
                description: >-
                  Sets the target size each time that it changes. `kubectl scale` writes it.
                  Leave it out of Git if anything else scales the group.
          status:
            type: object
            description: How the group is doing. nodeherd writes it.
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: The `metadata.generation` that this status is about.
              targetSize:
                type: integer
                format: int32
                description: How many nodes the group is to have.
                minimum: 0
              ready:
                type: integer
                format: int32
                description: How many of its nodes are Ready.
                minimum: 0
              warm:
                type: integer
                format: int32
                description: How many VMs are parked in its warm pool.
                minimum: 0
              outOfDate:
                type: integer
                format: int32
                description: How many VMs were built from an earlier definition.
                minimum: 0
              paused:
                type: boolean
                description: Whether someone has paused the group.
              conditions:
                type: array
                items:
                  type: object
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  properties:
                    type:
                      type: string
                      description: What the condition is about.
                    status:
                      type: string
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      description: Whether it holds.
                    reason:
                      type: string
                      description: Why, as one word that programs can match on.
                    message:
                      type: string
                      description: Why, for people.
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: When `status` last changed.
                description: "`Ready`, and the group's own. While `Ready` is false, `Reconciling` or `Stalled` is true. `Stalled` means that the spec is refused, and that the last accepted one stays in force."
            default:
              observedGeneration: -1
