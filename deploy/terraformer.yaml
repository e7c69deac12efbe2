# The least that a terraformer needs, in the namespace of its objects:
#   kubectl apply -n NAMESPACE -f deploy/terraformer.yaml

# The worker's Pods run as this account: give its name to `Terraformer::service_account`.
# Gardener's own Role has these verbs and more, so it serves as well.
apiVersion: v1
kind: ServiceAccount
metadata: {name: terraformer-worker}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: terraformer-worker}
rules:
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: terraformer-worker}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: terraformer-worker}
subjects: [{kind: ServiceAccount, name: terraformer-worker}]
---
# The program that uses the client runs as this account. If it has its own, bind the Role below to that.
apiVersion: v1
kind: ServiceAccount
metadata: {name: terraformer-client}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: terraformer-client}
rules:
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: terraformer-client}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: terraformer-client}
subjects: [{kind: ServiceAccount, name: terraformer-client}]
