name: hullctl-lint
channels: [conda-forge]
dependencies:
  - python=3.11
  - mypy=2.3.0
  - types-pyyaml
