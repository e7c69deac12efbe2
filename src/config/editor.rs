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
    allow_empty_sections(&mut schema);
    Ok(schema)
}

/// A section that holds only comments is null to an editor, and absent to hullctl.
fn allow_empty_sections(schema: &mut Value) {
    if ["object", "array"].iter().any(|kind| schema["type"] == *kind) && schema["required"][0].is_null() {
        schema["type"] = json!([schema["type"], "null"]);
    }
    match schema {
        Value::Object(parts) => parts.values_mut().for_each(allow_empty_sections),
        Value::Array(parts) => parts.iter_mut().for_each(allow_empty_sections),
        _ => {}
    }
}
