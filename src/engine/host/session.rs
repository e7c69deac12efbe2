//! One connection from an engine, which stands for one instance of a plugin, and where each of its calls goes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixStream;
use tokio::sync::{Notify, OnceCell};
use tokio_util::task::TaskTracker;

use super::grpc::{self, Body, Reply, Status};
use super::pool::{Lease, Pool};
use super::protobuf::check_diagnostics;
use super::roster::Want;
use super::schema::Schema;
use super::{Purpose, lock};

/// Cancelling a create request in mid-flight can leave a resource whose id is in no state.
const STOP_GRACE: Duration = Duration::from_secs(5);
const CONFIGURE_DIAGNOSTICS: u32 = 1;
const SERVING: &[u8] = &[0x08, 1];

/// What the sessions of one plugin share.
pub struct Service {
    schema: Schema,
    pool: Arc<Pool>,
    validations: Mutex<HashMap<Question, Arc<OnceCell<Bytes>>>>,
}

/// A method and its request.
type Question = (String, Bytes);

struct Connection {
    service: Arc<Service>,
    purpose: Purpose,
    /// Set by `Configure`. The connection keeps that process even if it dies: another would not know what it knew.
    bound: Mutex<Option<Arc<Lease>>>,
    in_flight: TaskTracker,
    cancel: Notify,
}

impl Service {
    pub fn new(schema: Schema, pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self { schema, pool, validations: Mutex::default() })
    }

    pub async fn serve(self: Arc<Self>, stream: UnixStream, purpose: Purpose) {
        let (bound, in_flight, cancel) = Default::default();
        let connection = Arc::new(Connection { service: self, purpose, bound, in_flight, cancel });
        let answer = service_fn(move |request| connection.clone().answer(request).map(Ok::<_, Infallible>));
        let mut server = http2::Builder::new(TokioExecutor::new());
        // An engine just exits, so most connections end in an error.
        let _ = server.max_concurrent_streams(None).serve_connection(TokioIo::new(stream), answer).await;
    }

    /// Before `Configure`, all of a module's units ask the same questions. Answering them from memory also leaves
    /// the first process free to be configured, so a check needs no second one.
    async fn validate(&self, method: &str, message: Bytes) -> Reply {
        let answer = lock(&self.validations).entry((method.into(), message.clone())).or_default().clone();
        let ask = async || self.pool.lease(Want::Unconfigured).await?.call(method, &message).await;
        answer.get_or_try_init(ask).await.cloned()
    }
}

impl Connection {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let path = request.uri().path().to_owned();
        let answered = match path.rsplit_once('/').unwrap_or_default() {
            // Left open, they keep the engine from closing an idle connection and coming back on an unconfigured one.
            ("/plugin.GRPCStdio" | "/plugin.GRPCBroker", _) => Ok(grpc::silence()),
            // The pool alone ends processes.
            ("/plugin.GRPCController", _) => local(request, Ok(Bytes::new())).await,
            ("/grpc.health.v1.Health", _) => local(request, Ok(SERVING.into())).await,
            (_, method @ ("Stop" | "StopProvider")) => self.stop(method, request).await,
            (_, method) => tokio::select! {
                answered = self.route(method, request) => answered,
                () = self.cancel.notified() => Err(Status::cancelled()),
            },
        };
        answered.unwrap_or_else(|status| grpc::respond(Err(status)))
    }

    async fn route(&self, method: &str, request: Request<Incoming>) -> Result<Response<Body>, Status> {
        let Service { schema, pool, .. } = &*self.service;
        match (method, self.bound()) {
            ("GetSchema" | "GetProviderSchema", _) => local(request, Ok(schema.types.clone())).await,
            ("GetResourceIdentitySchemas", _) => {
                local(request, schema.identities.clone().ok_or_else(Status::unimplemented)).await
            }
            ("Configure" | "ConfigureProvider", _) => {
                Ok(grpc::respond(self.configure(method, grpc::read_request(request).await?).await))
            }
            (_, Some(lease)) => self.forward(lease, request).await,
            (_, None) if method == "PrepareProviderConfig" || method.starts_with("Validate") => {
                Ok(grpc::respond(self.service.validate(method, grpc::read_request(request).await?).await))
            }
            (_, None) => self.forward(pool.lease(Want::Unconfigured).await?.into(), request).await,
        }
    }

    fn bound(&self) -> Option<Arc<Lease>> {
        lock(&self.bound).clone()
    }

    async fn configure(&self, method: &str, message: Bytes) -> Reply {
        let lease = Arc::new(self.service.pool.lease(Want::Configured(self.purpose, message.clone())).await?);
        *lock(&self.bound) = Some(lease.clone());
        let configured = lease.configured.get_or_init(|| lease.call(method, &message).boxed().shared()).clone();
        // In a task, so that a failure retires the process even if this engine has gone by then.
        let outcome = tokio::spawn(async move {
            let reply = configured.await;
            if !reply.as_ref().is_ok_and(|response| check_diagnostics(response, CONFIGURE_DIAGNOSTICS).is_ok()) {
                lease.retire();
            }
            reply
        });
        outcome.await.map_err(|_| Status::cancelled())?
    }

    async fn forward(&self, lease: Arc<Lease>, request: Request<Incoming>) -> Result<Response<Body>, Status> {
        let in_flight = self.in_flight.token();
        let mut unanswered = RetireOnDrop((self.purpose == Purpose::Apply).then_some(&lease));
        let response = lease.send(request.map(BodyExt::boxed_unsync)).await?;
        unanswered.0 = None;
        Ok(grpc::relay(response, (lease.clone(), in_flight)))
    }

    /// A plugin's own `Stop` cancels every call in the process. So it is sent only for an apply whose calls don't end by
    /// themselves, and only once all that share the process are stopping.
    async fn stop(&self, method: &str, request: Request<Incoming>) -> Result<Response<Body>, Status> {
        let Some(lease) = self.bound().filter(|_| self.purpose == Purpose::Apply) else {
            self.cancel.notify_waiters();
            return local(request, Ok(Bytes::new())).await;
        };
        let (in_flight, method) = (self.in_flight.clone(), method.to_owned());
        in_flight.close();
        lease.note_stopping();
        // The engine stops its plugins one after another, so it must not wait for this.
        tokio::spawn(async move {
            let cancel = async {
                lease.all_are_stopping().await;
                tokio::time::sleep(STOP_GRACE).await;
                let _ = lease.call(&method, &[]).await;
            };
            tokio::select! { () = in_flight.wait() => {}, () = cancel => {} }
        });
        local(request, Ok(Bytes::new())).await
    }
}

/// An apply that goes away in mid-call may leave its process at work, and unfit for another.
struct RetireOnDrop<'a>(Option<&'a Lease>);

impl Drop for RetireOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(lease) = self.0 {
            lease.retire();
        }
    }
}

/// Answers without a plugin. The request is read first, since an early answer would reset the stream.
async fn local(request: Request<Incoming>, reply: Reply) -> Result<Response<Body>, Status> {
    grpc::read_request(request).await?;
    Ok(grpc::respond(reply))
}
