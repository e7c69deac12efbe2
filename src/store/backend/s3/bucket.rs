//! The connection to one bucket. It learns the bucket's region and the server's time from the answers that pass.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use aws_config::SdkConfig;
use hyper::header::{HeaderValue, IF_MATCH};
use jiff::Timestamp;
use object_store::aws::{AmazonS3, AmazonS3Builder, Checksum, S3ConditionalPut};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use tokio::time::Instant;

use super::aws;
use crate::store::backend::{key, lease};

pub struct Bucket {
    pub name: String,
    endpoint: Option<String>,
    builder: AmazonS3Builder,
    wire: Wire,
}

#[derive(Debug)]
struct Learned {
    region: String,
    date: Option<(Timestamp, Instant)>,
}

#[derive(Clone, Debug)]
struct Wire {
    http: HttpClient,
    learned: Arc<Mutex<Learned>>,
    /// object_store has no conditional deletion, though S3 has.
    if_match: Option<HeaderValue>,
}

impl Bucket {
    pub fn new(name: &str, config: &SdkConfig) -> Result<Self> {
        crate::system::install_tls_provider();
        let endpoint = aws::endpoint(config)?;
        let options = ClientOptions::new()
            .with_allow_http(endpoint.as_ref().is_some_and(|url| url.starts_with("http://")))
            .with_connect_timeout(Duration::from_secs(5))
            .with_timeout(Duration::from_secs(60));
        let authorities = aws::own_authorities()?.into_iter().flat_map(|(_, certificates)| certificates);
        let options = authorities.fold(options, ClientOptions::with_root_certificate);
        // The caller decides how long an outage is worth waiting for.
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(1), ..Default::default() };
        let builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_credentials(Arc::new(aws::CachedCredentials::new(config)?))
            .with_conditional_put(S3ConditionalPut::ETagMatch)
            // A bucket with Object Lock takes no write without one.
            .with_checksum_algorithm(Checksum::SHA256)
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { backoff, max_retries: 3, retry_timeout: Duration::from_secs(8) });
        let region = config.region().map_or("us-east-1".into(), ToString::to_string);
        let learned = Arc::new(Mutex::new(Learned { region, date: None }));
        let wire = Wire { http: ReqwestConnector::default().connect(&options)?, learned, if_match: None };
        Ok(Self { name: name.to_owned(), endpoint, builder, wire })
    }

    /// Makes a request, and makes it again if S3 answers that the bucket is in another region.
    pub async fn call<T, F>(
        &self,
        if_match: Option<HeaderValue>,
        request: impl Fn(AmazonS3) -> F,
    ) -> object_store::Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let region = self.wire.learned().region.clone();
        let outcome = request(self.client(&region, if_match.clone())?).await;
        let actual = self.wire.learned().region.clone();
        if outcome.is_err() && actual != region { request(self.client(&actual, if_match)?).await } else { outcome }
    }

    pub fn clock(&self) -> Option<Timestamp> {
        self.wire.learned().date.and_then(|(date, seen)| date.checked_add(seen.elapsed()).ok())
    }

    /// Cheap: all clients share the wire's connections.
    fn client(&self, region: &str, if_match: Option<HeaderValue>) -> object_store::Result<AmazonS3> {
        let wire = Wire { if_match, ..self.wire.clone() };
        let builder = self.builder.clone().with_region(region).with_http_connector(wire);
        match &self.endpoint {
            Some(endpoint) => builder.with_endpoint(endpoint),
            None if region.starts_with("cn-") => builder.with_endpoint(format!("https://s3.{region}.amazonaws.com.cn")),
            // S3's certificate doesn't cover a name with dots.
            None => builder.with_virtual_hosted_style_request(!self.name.contains('.')),
        }
        .build()
    }
}

impl Wire {
    fn learned(&self) -> MutexGuard<'_, Learned> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl HttpConnector for Wire {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Wire {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        request.headers_mut().extend(self.if_match.clone().map(|tag| (IF_MATCH, tag)));
        let response = self.http.execute(request).await?;
        let mut learned = self.learned();
        learned.date = lease::date_of(response.headers()).map(|date| (date, Instant::now())).or(learned.date);
        let region = response.headers().get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
        if let Some(region) = region.filter(|name| !response.status().is_success() && key::is_part(name)) {
            learned.region = region.to_owned();
        }
        Ok(response)
    }
}
