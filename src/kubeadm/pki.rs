//! The cluster's authorities, and the short-lived certificates that hullctl signs with them.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde_json::{Value, json};

use crate::store::{Authority, ClusterKeys};

/// Nothing replaces an authority, so it has to outlive the cluster.
const AUTHORITY_LIFE: Duration = Duration::from_hours(30 * 365 * 24);
/// A machine's clock may be this far behind.
const BACKDATED: Duration = Duration::from_mins(5);
const KUBERNETES_AUTHORITY: &str = "kubernetes";
/// Every API server's certificate has this name, at whichever address it is reached.
const API_NAME: &str = "kubernetes";

/// Who a certificate is for.
pub struct Subject<'a> {
    pub name: &'a str,
    pub group: &'a str,
    pub life: Duration,
}

pub fn new_keys() -> Result<ClusterKeys> {
    Ok(ClusterKeys {
        kubernetes: new_authority(KUBERNETES_AUTHORITY)?,
        front_proxy: new_authority("front-proxy-ca")?,
        etcd: new_authority("etcd-ca")?,
        service_accounts: KeyPair::generate()?.serialize_pem(),
        secrets_at_rest: random_key()?,
        ssh_seed: random_key()?,
    })
}

fn random_key() -> Result<String> {
    let bytes = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new()).ok();
    Ok(BASE64_STANDARD.encode(bytes.context("this computer gives no random numbers")?.expose()))
}

fn parameters(name: &str, life: Duration) -> CertificateParams {
    let (mut parameters, now) = (CertificateParams::default(), SystemTime::now());
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) = ((now - BACKDATED).into(), (now + life.min(AUTHORITY_LIFE)).into());
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters
}

fn authority_parameters(name: &str) -> CertificateParams {
    let mut parameters = parameters(name, AUTHORITY_LIFE);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages.push(KeyUsagePurpose::KeyCertSign);
    parameters
}

fn new_authority(name: &str) -> Result<Authority> {
    let key = KeyPair::generate()?;
    Ok(Authority { certificate: authority_parameters(name).self_signed(&key)?.pem(), key: key.serialize_pem() })
}

pub fn public_key(private_key: &str) -> Result<String> {
    Ok(KeyPair::from_pem(private_key)?.public_key_pem())
}

/// With a new certificate for `subject`. `address` is a host and a port, which needn't be in the server's certificate.
pub fn kubeconfig(keys: &ClusterKeys, cluster: &str, address: &str, subject: Subject) -> Result<Value> {
    let issuer = Issuer::new(authority_parameters(KUBERNETES_AUTHORITY), KeyPair::from_pem(&keys.kubernetes.key)?);
    let (key, mut parameters) = (KeyPair::generate()?, parameters(subject.name, subject.life));
    parameters.distinguished_name.push(DnType::OrganizationName, subject.group);
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let (certificate, user) = (parameters.signed_by(&key, &issuer)?, format!("{}@{cluster}", subject.name));
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": {
            "server": format!("https://{address}"),
            "tls-server-name": API_NAME,
            "certificate-authority-data": BASE64_STANDARD.encode(&keys.kubernetes.certificate),
        }}],
        "users": [{"name": user, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(certificate.pem()),
            "client-key-data": BASE64_STANDARD.encode(key.serialize_pem()),
        }}],
        "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": user}}],
        "current-context": cluster,
    }))
}
