# A sandbox: its machines exist only in the state, so it needs no account and no download.
# Change a line, then run `hullctl check` and `hullctl converge` to see what a real cluster would go through.
apiVersion: hullctl/v1
kind: Cluster
prefix: sandbox
provider: local
zones: [a, b]
masterNodeGroup:
  replicas: 3
  instanceClass:
    size: medium # a change restarts each machine in turn
    image: linux-1 # a change replaces each machine in turn
nodeGroups:
  - name: worker
    replicas: 2
    instanceClass:
      size: large
      image: linux-1
      tags: {team: platform} # a change disturbs nothing
hooks:
  ready: "true" # without a readiness check, a run disrupts at most one master
