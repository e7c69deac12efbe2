# The least privilege for `--executor kubernetes`. Use a namespace that holds nothing else:
#   kubectl create namespace hullctl
#   kubectl apply --namespace hullctl -f deploy/executor.yaml
---
# What the Pods run as.
apiVersion: v1
kind: ServiceAccount
metadata: {name: hullctl-executor}
---
# What the command runs as, for instance in CI. For a person, add a User or Group to its two bindings.
apiVersion: v1
kind: ServiceAccount
metadata: {name: hullctl-operator}
automountServiceAccountToken: false
---
# A Pod reads its orders and writes its answers.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hullctl-executor}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hullctl-executor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hullctl-executor}
subjects:
  - {kind: ServiceAccount, name: hullctl-executor}
---
# The command starts Pods, follows them, and cleans up.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hullctl-operator}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hullctl-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hullctl-operator}
subjects:
  - {kind: ServiceAccount, name: hullctl-operator}
---
# Only for a kubernetes:// store in this namespace: its Secrets, and the Leases that are its locks.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hullctl-store}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, create, update, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hullctl-store}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hullctl-store}
subjects:
  - {kind: ServiceAccount, name: hullctl-executor}
  - {kind: ServiceAccount, name: hullctl-operator}
