//! Another controller, which changes an object between the worker's read and its write.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http_body_util::BodyExt;
use hullctl::pod::objects::FINALIZER;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use kube::Client;
use kube::client::Body;
use serde_json::json;
use tokio::net::TcpListener;

use super::shoot::Shoot;

/// Passes requests on to the API server, and before every other patch adds a finalizer of its own.
async fn relay(client: Client, patches: Arc<AtomicUsize>, request: Request<Incoming>) -> kube::Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    head.headers.remove(HOST);
    let count = (head.method == Method::PATCH).then(|| patches.fetch_add(1, Ordering::SeqCst));
    if let Some(count) = count.filter(|count| count % 2 == 0) {
        let patch = json!({"metadata": {"finalizers": [format!("example.com/rival-{count}")]}});
        let own = Request::patch(&head.uri).header(CONTENT_TYPE, "application/strategic-merge-patch+json");
        client.request_text(own.body(patch.to_string().into_bytes()).unwrap()).await?;
    }
    client.send(Request::from_parts(head, body.collect().await.unwrap().to_bytes().into())).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs Kubernetes"]
async fn a_conflict_over_the_finalizers_is_retried_and_loses_none_of_the_rivals() {
    let shoot = Shoot::with_stand_in("").await;
    let (client, patches) = (shoot.log_in("terraformer-worker").await, Arc::<AtomicUsize>::default());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let through_the_relay = json!({
        "current-context": "a",
        "clusters": [{"name": "a", "cluster": {"server": server}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "namespace": shoot.namespace}}],
    });
    shoot.project.write("terraformer-worker", &through_the_relay.to_string());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (client, patches) = (client.clone(), patches.clone());
            let service = service_fn(move |request| relay(client.clone(), patches.clone(), request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    let rival = |count| format!("example.com/rival-{count}");

    shoot.succeeds("validate");
    assert_eq!(shoot.finalizers().await, [0, 2, 4].map(|count| [rival(count), FINALIZER.into()]));
    shoot.succeeds("destroy");
    // The rival's patch puts its newest first.
    assert_eq!(shoot.finalizers().await, [0, 2, 4].map(|count| [rival(count + 6), rival(count)]));
}
