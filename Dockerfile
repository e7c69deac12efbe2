# hullctl with an engine and plugins: the image for `--executor kubernetes`, and for a terraformer's Pods.
#   docker build -t hullctl .
#   docker build -t hullctl --build-arg PLUGINS='hashicorp/aws=6.46.0 hashicorp/null=3.3.0' .
# For OpenTofu, give its "minimal" image as ENGINE_IMAGE, and ENGINE=/usr/local/bin/tofu.
# Before you publish an image, add its engine's licence: Terraform's is in ENGINE_IMAGE, under /usr/share/doc/terraform.
ARG ENGINE_IMAGE=hashicorp/terraform:1.15.5

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --bin hullctl

FROM ${ENGINE_IMAGE} AS engine

FROM debian:bookworm-slim AS base
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates openssh-client \
 && rm -rf /var/lib/apt/lists/*
ARG ENGINE=/bin/terraform
COPY --from=engine ${ENGINE} /usr/local/bin/

# `init` leaves the plugins unpacked, so a Pod links to them. From `providers mirror` each Pod would unzip its own copy.
FROM base AS plugins
ARG ENGINE=/bin/terraform
ARG PLUGINS="hashicorp/aws=6.46.0 terraform-provider-openstack/openstack=1.31.0 hashicorp/null=3.3.0"
WORKDIR /plugins
RUN for plugin in ${PLUGINS}; do \
      address="${plugin%=*}"; \
      printf 'terraform {\n required_providers {\n %s = { source = "%s", version = "%s" }\n }\n}\n' \
        "${address##*/}" "${address}" "${plugin#*=}" >main.tf; \
      rm -f .terraform.lock.hcl; \
      "${ENGINE##*/}" init -input=false -backend=false || exit 1; \
    done \
 && mkdir -p .terraform/providers \
 && chmod -R a+rX .terraform/providers

FROM base
COPY --from=plugins /plugins/.terraform/providers /usr/share/terraform/plugins
COPY --from=build /source/target/dist/hullctl /usr/local/bin/hullctl
# Gardener's own client mounts no volumes, so the worker's folders must be writable here, for any user in group 0 too.
RUN printf 'provider_installation {\n  filesystem_mirror { path = "/usr/share/terraform/plugins" }\n}\n' >/etc/engine.tfrc \
 && ln -s /usr/local/bin/hullctl /terraformer \
 && useradd --uid 65532 --user-group --no-create-home --home-dir /tmp hullctl \
 && install -d -o 65532 -g 0 -m 770 /tf /tfvars /tfstate \
 && install -o 65532 -g 0 -m 660 /dev/null /terraform-termination-log
ENV HOME=/tmp TF_CLI_CONFIG_FILE=/etc/engine.tfrc
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["hullctl"]
