//! The one schema that an editor is given.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Provider, file};

/// The cluster file's JSON Schema, with each built-in provider's settings and instance class.
pub fn editor_schema() -> Result<Value> {
    let mut schema = file::schema();
    let conditions = Provider::built_in_names().into_iter().map(|name| {
        let manifest = Provider::find(&name, None)?.manifest;
        let any = Value::Bool(true);
        let group = json!({"properties": {"instanceClass": manifest.instance_class.unwrap_or(any.clone())}});
        Ok(json!({
            "if": {"properties": {"provider": {"const": name}}, "required": ["provider"], "not": {"required": ["templates"]}},
            "then": {"properties": {
                "settings": manifest.settings.unwrap_or(any), "masterNodeGroup": group, "nodeGroups": {"items": group}}},
        }))
    });
    schema["allOf"] = conditions.collect::<Result<_>>()?;
    Ok(schema)
}
