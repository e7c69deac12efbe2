//! Does what Gardener's OpenStack controller did with its terraformer: builds a cluster's network in a Pod, and prints
//! the `InfrastructureStatus`.
//!
//! ```sh
//! kubectl -n shoot--demo create secret generic cloudprovider --from-env-file openstack.env   # the OS_* variables
//! cargo run --example openstack_infrastructure -- examples/openstack.yaml -n shoot--demo --image hullctl:1
//! cargo run --example openstack_infrastructure -- examples/openstack.yaml -n shoot--demo --image hullctl:1 --destroy
//! ```

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hullctl::config::{Cluster, ClusterText, Step};
use hullctl::pod::objects::{MAIN_KEY, VARIABLES_KEY};
use hullctl::pod::{Configuration, Terraformer};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use serde_json::{Value, json};

#[derive(Parser)]
pub struct Args {
    /// A cluster file for OpenStack, of which the prefix, layout and settings are used
    file: PathBuf,
    #[arg(short, long)]
    namespace: String,
    /// An image built from the Dockerfile
    #[arg(long)]
    image: String,
    /// A Secret whose keys are OS_* variables
    #[arg(long, default_value = "cloudprovider")]
    credentials: String,
    /// Delete the network, and then the three objects
    #[arg(long)]
    destroy: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(status) = reconcile(hullctl::kubernetes::connect(None, None).await?, &args).await? {
        println!("{status:#}");
    }
    Ok(())
}

/// The `InfrastructureStatus`, unless it was asked to destroy.
pub async fn reconcile(client: Client, args: &Args) -> Result<Option<Value>> {
    let cluster = ClusterText::read(&args.file)?.cluster()?;
    ensure!(cluster.provider.name == "openstack", "{} is not for OpenStack", args.file.display());
    let credentials = Api::<Secret>::namespaced(client.clone(), &args.namespace).get(&args.credentials).await;
    let credentials = credentials.with_context(|| format!("can't read Secret {}", args.credentials))?;

    let mut terraformer = Terraformer::new(client, &args.namespace, &cluster.address.prefix, "infra")?
        .image(&args.image)
        .on_log(|line| eprintln!("{line}"));
    for key in credentials.data.unwrap_or_default().keys() {
        terraformer = terraformer.env_from_secret(key, &args.credentials, key);
    }
    if args.destroy {
        return terraformer.destroy().await.map(|()| None);
    }
    terraformer.initialize(&render(&cluster, &args.namespace)?, None).await?;
    terraformer.apply().await?;
    let outputs = terraformer.objects().outputs(&["status"]).await?;
    Ok(Some(serde_json::from_str(outputs["status"].as_str().context("the output `status` is not text")?)?))
}

/// Gardener tells clusters apart by their namespaces, so that stands for the uuid.
fn render(cluster: &Cluster, namespace: &str) -> Result<Configuration> {
    let file = |name| {
        let bytes = cluster.modules[&Step::BaseInfrastructure].file(name);
        anyhow::Ok(String::from_utf8(bytes.with_context(|| format!("the base has no {name}"))?.into())?)
    };
    let mut variables = json!({
        "cluster": {"prefix": cluster.address.prefix, "uuid": namespace, "layout": cluster.layout},
        "settings": cluster.settings,
    });
    // Gardener gives its machines the key pair that the status names.
    variables["settings"]["keyPair"] = json!(true);
    let tfvars = hcl::to_vec(&variables)?;
    Ok(Configuration { main: file(MAIN_KEY)?, variables: file(VARIABLES_KEY)?, tfvars })
}
