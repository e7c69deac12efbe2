//! The environment of engines and plugins: the user's, less what would silently change a command.

use tokio::process::Command;

const OWNED: [&str; 7] = [
    "TF_WORKSPACE",
    "TF_DATA_DIR",
    "TF_REATTACH_PROVIDERS",
    "TF_STATE_PERSIST_INTERVAL",
    "TF_ENCRYPTION",
    "TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE",
    "COMP_LINE",
];

/// Engines run in another folder than the user's, so these must not stay relative.
const PATHS: [&str; 13] = [
    "TF_CLI_CONFIG_FILE",
    "TF_PLUGIN_CACHE_DIR",
    "TF_LOG_PATH",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CA_BUNDLE",
    "OS_CLIENT_CONFIG_FILE",
    "OS_CACERT",
    "OS_CERT",
    "OS_KEY",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "SSL_CERT_FILE",
];

pub fn apply(command: &mut Command) {
    // Traces hold secrets, so they go to a file that the user named or nowhere.
    let traces_have_a_file = std::env::var_os("TF_LOG_PATH").is_some();
    for (name, value) in std::env::vars_os() {
        let Some(name) = name.to_str() else { continue };
        if OWNED.contains(&name) || name.starts_with("TF_CLI_ARGS") || name.starts_with("TF_LOG") && !traces_have_a_file
        {
            command.env_remove(name);
        } else if PATHS.contains(&name)
            && !value.as_encoded_bytes().starts_with(b"~")
            && !value.as_encoded_bytes().contains(&b'\n')
            && let Ok(path) = std::path::absolute(&value)
        {
            command.env(name, path);
        }
    }
    // OpenStack's client looks for this file in the current folder first.
    if std::env::var_os("OS_CLIENT_CONFIG_FILE").is_none()
        && let Ok(clouds) = std::fs::canonicalize("clouds.yaml")
    {
        command.env("OS_CLIENT_CONFIG_FILE", clouds);
    }
    crate::encryption::withhold_keys(command);
    command.env("TF_IN_AUTOMATION", "1").env("CHECKPOINT_DISABLE", "1");
}
