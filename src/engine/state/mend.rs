//! Plugin addresses that another engine wrote.

use anyhow::Result;
use serde_json::value::to_raw_value;

use super::{State, Verbatim};
use crate::engine::Kind;

impl State {
    /// Renames the plugins that Terraform 0.12 or the other engine wrote down under an address that `registry`'s
    /// engine can't use. `plugins` are the addresses that the module does use. `None` if none needs it.
    pub(crate) fn with_plugins_mended(&self, registry: &str, plugins: &[&str]) -> Result<Option<Self>> {
        let mut document: Verbatim = serde_json::from_str(&self.0.text)?;
        // Formats 2 and 3 have no such list.
        let Some(list) = document.get_mut("resources") else { return Ok(None) };
        let mut resources: Vec<Verbatim> = serde_json::from_str::<Option<_>>(list.get())?.unwrap_or_default();
        let mut mended = false;
        for reference in resources.iter_mut().filter_map(|resource| resource.get_mut("provider")) {
            if let Some(new) = mend_plugin(&serde_json::from_str::<String>(reference.get())?, registry, plugins) {
                (*reference, mended) = (to_raw_value(&new)?, true);
            }
        }
        if !mended {
            return Ok(None);
        }
        *list = to_raw_value(&resources)?;
        self.followed_by(document).map(Some)
    }
}

/// `reference` is `[module.m.]provider.aws[.alias]` from 0.12, or `[module.m.]provider["host/namespace/aws"][.alias]`.
fn mend_plugin(reference: &str, registry: &str, plugins: &[&str]) -> Option<String> {
    let modern = |name: &str| match plugins.iter().find(|address| address.rsplit('/').next() == Some(name)) {
        Some(address) => (*address).to_owned(),
        None if name == "terraform" => "terraform.io/builtin/terraform".to_owned(),
        None if name == "openstack" => format!("{registry}/terraform-provider-openstack/openstack"),
        None => format!("{registry}/hashicorp/{name}"),
    };
    let Some((module, rest)) = reference.split_once("provider[\"") else {
        let (module, rest) = reference.rsplit_once("provider.")?;
        let (name, alias) = rest.split_at(rest.find('.').unwrap_or(rest.len()));
        return Some(format!("{module}provider[\"{}\"]{alias}", modern(name)));
    };
    let (address, alias) = rest.split_once("\"]")?;
    let (host, path) = address.split_once('/')?;
    let foreign = Kind::ALL.iter().any(|kind| kind.registry() == host) && host != registry;
    let mended = match path.strip_prefix("-/") {
        Some(name) => modern(name),
        None if foreign && !plugins.contains(&address) => format!("{registry}/{path}"),
        None => return None,
    };
    Some(format!("{module}provider[\"{mended}\"]{alias}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_foreign_plugin_addresses_are_mended() {
        let mend = |reference| mend_plugin(reference, "registry.terraform.io", &["example.com/own/thing"]);
        let aws = r#"provider["registry.terraform.io/hashicorp/aws"]"#;
        assert_eq!(mend("module.m.provider.aws.east").unwrap(), format!("module.m.{aws}.east"));
        assert_eq!(mend(r#"provider["registry.terraform.io/-/aws"]"#).unwrap(), aws);
        assert_eq!(mend(r#"provider["registry.opentofu.org/hashicorp/aws"]"#).unwrap(), aws);
        assert_eq!(mend("provider.thing").unwrap(), r#"provider["example.com/own/thing"]"#);
        assert_eq!(mend(aws), None);
    }
}
