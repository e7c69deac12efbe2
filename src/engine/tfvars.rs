//! The variable files that an engine reads without being told to.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::SourceFile;

pub(super) fn is_auto_loaded(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default().trim_end_matches(".json");
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

/// The file without these variables. A flag would outrank it in a plan, but OpenTofu holds it against the saved plan,
/// and not every command has a flag. A file that doesn't parse is left to the engine.
pub(super) fn without(variables: &[&String], path: &str, file: &SourceFile) -> Vec<u8> {
    let rewritten = || {
        let text = std::str::from_utf8(&file.content).ok()?.trim_start_matches('\u{feff}');
        if path.ends_with(".json") {
            let mut values: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let removed = variables.iter().filter_map(|name| values.remove(*name)).count();
            serde_json::to_string(&values).ok().filter(|_| removed > 0)
        } else {
            let mut body = hcl::edit::parser::parse_body(text).ok()?;
            let removed = variables.iter().filter_map(|name| body.remove_attribute(name)).count();
            (removed > 0).then(|| body.to_string())
        }
    };
    rewritten().map_or_else(|| file.content.clone(), String::into_bytes)
}
