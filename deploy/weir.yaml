# Made by deploy/render from the chart. Change the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: weir-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir
  namespace: weir-system
  labels:
    app.kubernetes.io/name: weir
    app.kubernetes.io/instance: weir
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: weir
      app.kubernetes.io/instance: weir
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: weir
  namespace: weir-system
  labels:
    app.kubernetes.io/name: weir
    app.kubernetes.io/instance: weir
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: weir
  namespace: weir-system
  labels:
    app.kubernetes.io/name: weir
    app.kubernetes.io/instance: weir
data:
  config.yaml: |
    version: 1
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weir
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, get, delete]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes, namespaces, events]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, devicetaintrules, resourceclaims]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaims/status, resourceclaims/binding]
    verbs: [patch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, create, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, get]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list, watch, get]
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads]
    verbs: [list, watch, get]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.sigs.k8s.io]
    resources: [podgroups]
    verbs: [list, watch, get]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch, get, patch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: weir
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: weir}
subjects:
  - {kind: ServiceAccount, name: weir, namespace: weir-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: weir
  namespace: weir-system
  labels:
    app.kubernetes.io/name: weir
    app.kubernetes.io/instance: weir
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [weir-leader]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: weir
  namespace: weir-system
  labels:
    app.kubernetes.io/name: weir
    app.kubernetes.io/instance: weir
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: weir}
subjects:
  - {kind: ServiceAccount, name: weir, namespace: weir-system}
---
apiVersion: v1
kind: Service
metadata:
  name: weir
  namespace: weir-system
  labels:
    app.kubernetes.io/name: weir
    app.kubernetes.io/instance: weir
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: weir
    app.kubernetes.io/instance: weir
  ports:
    - {name: metrics, port: 9347, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir
  namespace: weir-system
  labels:
    app.kubernetes.io/name: weir
    app.kubernetes.io/instance: weir
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: weir
      app.kubernetes.io/instance: weir
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weir
        app.kubernetes.io/instance: weir
    spec:
      serviceAccountName: weir
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: weir
              app.kubernetes.io/instance: weir
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: weir
          image: "weir:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --listen=:9347
            - --config=/etc/weir/config.yaml
            - --log-format=text
            - --scheduler-name=weir
          ports:
            - {name: metrics, containerPort: 9347}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 10
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/weir, readOnly: true}
      volumes:
        - name: config
          configMap: {name: weir}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: weir-lease
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 150
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: weir, namespace: weir-system}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [weir-system]
