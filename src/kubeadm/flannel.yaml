# The Pod network: flannel with VXLAN (UDP 8472). hullctl fills in the registry and the Pods' range.
# It is in kube-system, since it borrows kube-proxy's kubeconfig.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flannel
  namespace: kube-system
---
# All that pkg/subnet/kube/kube.go calls. With NODE_NAME set, flanneld reads no Pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flannel
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flannel
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: flannel
subjects:
  - kind: ServiceAccount
    name: flannel
    namespace: kube-system
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: flannel
  namespace: kube-system
data:
  net-conf.json: |
    {"Network": "__POD_CIDR__", "Backend": {"Type": "vxlan"}}
  cni-conf.json: |
    {
      "name": "cbr0",
      "cniVersion": "0.3.1",
      "plugins": [
        {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
        {"type": "portmap", "capabilities": {"portMappings": true}}
      ]
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: flannel
  namespace: kube-system
  labels:
    k8s-app: flannel
spec:
  selector:
    matchLabels:
      k8s-app: flannel
  template:
    metadata:
      labels:
        k8s-app: flannel
    spec:
      serviceAccountName: flannel
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      initContainers:
        - name: install-plugin
          image: __REGISTRY__/flannel-io/flannel-cni-plugin:v1.9.1-flannel1
          command: [sh, -ec, "cp /flannel /opt/cni/bin/.flannel; mv /opt/cni/bin/.flannel /opt/cni/bin/flannel"]
          volumeMounts:
            - {name: cni-plugins, mountPath: /opt/cni/bin}
      containers:
        - name: flannel
          image: __REGISTRY__/flannel-io/flannel:v0.28.9
          # The CNI configuration makes the Node Ready, so it is written only once flanneld has its subnet.
          # A Pod that came sooner would fail to start, and wait for the kubelet's next try.
          command:
            - sh
            - -ec
            - |
              {
                until [ -e /run/flannel/subnet.env ]; do sleep 0.1; done
                /opt/bin/install-conf /etc/kube-flannel/cni-conf.json /etc/cni/net.d/10-flannel.conflist
              } &
              exec /opt/bin/flanneld "$@"
            - flanneld
          args:
            - --kube-subnet-mgr
            - --ip-masq
            - --iface=$(NODE_ADDRESS)
            # This names the API's own address and the Pod's own token. The API's Service would need kube-proxy first.
            - --kubeconfig-file=/etc/kube-api/kubeconfig.conf
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          resources:
            requests: {cpu: 100m, memory: 50Mi}
          securityContext:
            capabilities:
              add: [NET_ADMIN, NET_RAW]
          volumeMounts:
            - {name: settings, mountPath: /etc/kube-flannel, readOnly: true}
            - {name: api, mountPath: /etc/kube-api, readOnly: true}
            - {name: cni-settings, mountPath: /etc/cni/net.d}
            - {name: subnet, mountPath: /run/flannel}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
      volumes:
        - name: settings
          configMap: {name: flannel}
        - name: api
          configMap:
            name: kube-proxy
            items:
              - {key: kubeconfig.conf, path: kubeconfig.conf}
        - name: cni-plugins
          hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}
        - name: cni-settings
          hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}
        - name: subnet
          hostPath: {path: /run/flannel, type: DirectoryOrCreate}
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
