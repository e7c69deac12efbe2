# A k3s cluster on private AWS nodes. README.md says what to replace.
apiVersion: hullctl/v1
kind: Cluster
prefix: k3s
provider: aws
layout: with-nat
zones: [us-east-1a, us-east-1b, us-east-1c]
settings:
  region: us-east-1
  cidr: 10.2.0.0/16 # clear of k3s's own 10.42.0.0/16 and 10.43.0.0/16
  sshPublicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBktyRAq+4zfvNig6Uct8KVs4vMpJL6OPW0G53PancDe replace-me
  sshUser: ubuntu
  sshAllowList: [198.51.100.0/24]
  apiAllowList: [198.51.100.0/24]
  bastion:
    ami: &ubuntu ami-03cf127a # replace with a current Ubuntu image of your region
  apiLoadBalancer:
    scheme: internet-facing
masterNodeGroup:
  replicas: 3
  cloudConfig: !file master.yaml
  instanceClass:
    instanceType: t3.medium
    ami: *ubuntu
    dataDiskSize: 20
  nodeTemplate:
    taints:
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
nodeGroups:
  - name: worker
    replicas: 2
    cloudConfig: !file worker.yaml
    instanceClass:
      instanceType: t3.large
      ami: *ubuntu
hooks:
  before: ./hooks/leave-etcd
  ready: ./hooks/fetch-kubeconfig
  timeout: 15m
kubernetes:
  kubeconfig: ./admin.conf
