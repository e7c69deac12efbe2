name: hullctl-tools
channels: [conda-forge]
dependencies:
  - terraform=1.15.5
  - opentofu=1.11.5
  - terragrunt=1.0.6
  - terraform-provider-aws=6.46.0
  - terraform-provider-openstack=1.31.0
  - terraform-provider-helm=3.1.2 # speaks plugin protocol 6
  - terraform-provider-local=2.9.0
  - terraform-provider-null=3.3.0
  - terraform-provider-random=3.9.0
  - terraform-provider-tls=4.3.0
  - python=3.11
  - moto=5.1.22
  - flask
  - flask-cors
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - etcd=3.4.16
  - jq
  - shellcheck=0.11.0
  - actionlint=1.7.12
