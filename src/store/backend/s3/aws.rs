//! Credentials, region and endpoint, found where the AWS tools find them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::ConnectorBuilder;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode};
use aws_types::service_config::ServiceConfigKey;
use object_store::aws::AwsCredential;
use object_store::{Certificate, CredentialProvider};
use tokio::sync::Mutex;

const REFRESH_MARGIN: Duration = Duration::from_secs(60);

/// The SDK's own client would bring a second TLS library. This one heeds the same proxy variables.
pub async fn load() -> Result<SdkConfig> {
    let trusted =
        own_authorities()?.into_iter().fold(TrustStore::default(), |store, (pem, _)| store.with_pem_certificate(pem));
    let tls = TlsContext::builder().with_trust_store(trusted).build()?;
    let http = aws_smithy_http_client::Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = ConnectorBuilder::default().tls_provider(Provider::Rustls(CryptoMode::Ring));
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.proxy_config(ProxyConfig::from_env()).tls_context(tls.clone()).build()
    });
    Ok(aws_config::defaults(BehaviorVersion::latest()).http_client(http).load().await)
}

/// The certificates in `AWS_CA_BUNDLE`, as text and parsed.
pub fn own_authorities() -> Result<Option<(Vec<u8>, Vec<Certificate>)>> {
    let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) else { return Ok(None) };
    let pem = std::fs::read(&path).with_context(|| format!("can't read AWS_CA_BUNDLE, {}", path.display()))?;
    let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
    let certificates =
        certificates.with_context(|| format!("AWS_CA_BUNDLE, {}, must hold certificates as PEM", path.display()))?;
    Ok(Some((pem, certificates)))
}

/// S3's own endpoint setting, such as `AWS_ENDPOINT_URL_S3`, else the one for all services.
pub fn endpoint(config: &SdkConfig) -> Result<Option<String>> {
    let key = ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url").build()?;
    let own = config.service_config().and_then(|services| services.load_config(key));
    let Some(endpoint) = own.or(config.endpoint_url().map(str::to_owned)).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let url = url::Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("the S3 endpoint (AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL) must be an http(s):// URL")?;
    Ok(Some(url.into()))
}

/// The SDK's chain asks STS, SSO or a process anew each time, so its answer is kept until shortly before it expires.
#[derive(Debug)]
pub struct CachedCredentials {
    chain: SharedCredentialsProvider,
    cached: Mutex<Option<Credentials>>,
}

impl CachedCredentials {
    pub fn new(config: &SdkConfig) -> Result<Self> {
        let chain = config.credentials_provider().context("the AWS configuration has no credentials")?;
        Ok(Self { chain, cached: Mutex::default() })
    }

    async fn current(&self) -> Result<Credentials> {
        let mut cached = self.cached.lock().await;
        let lasts = |found: &&Credentials| found.expiry().is_none_or(|end| SystemTime::now() + REFRESH_MARGIN < end);
        if let Some(found) = cached.as_ref().filter(lasts) {
            return Ok(found.clone());
        }
        let fresh =
            self.chain.provide_credentials().await.context(
                "found no usable AWS credentials; set AWS_PROFILE or AWS_ACCESS_KEY_ID, or run `aws sso login`",
            )?;
        Ok(cached.insert(fresh).clone())
    }
}

#[async_trait]
impl CredentialProvider for CachedCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let failed = |error: anyhow::Error| object_store::Error::Generic { store: "S3", source: error.into() };
        let found = self.current().await.map_err(failed)?;
        Ok(Arc::new(AwsCredential {
            key_id: found.access_key_id().to_owned(),
            secret_key: found.secret_access_key().to_owned(),
            token: found.session_token().map(str::to_owned),
        }))
    }
}
