use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use http_body_util::BodyExt;
use hullctl::error::Code;
use hullctl::store::{Conflict, Holder, S3Store, Store, StoreUrl, Version};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};

use super::bed::*;

super::for_every_store!(Bed::s3(), #[ignore = "needs moto"]);
super::for_shared_stores!(Bed::s3(), #[ignore = "needs moto"]);

#[tokio::test]
#[ignore = "needs moto"]
async fn a_missing_bucket_is_never_an_empty_store() {
    let bed = Bed::s3();
    let store = bed.open_with("no-such-bucket", LONG);
    for error in [
        complaint(store.get(KEY).await),
        complaint(store.list("demo/").await),
        complaint(store.put(KEY, b"", None).await),
        complaint(store.put(KEY, b"", Some(&Version("\"1\"".into()))).await),
        complaint(store.delete(KEY).await),
        complaint(store.holder("demo").await),
    ] {
        assert!(error.contains("create the bucket") && error.contains("s3://no-such-bucket"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_released_lock_leaves_no_object() {
    let bed = Bed::s3();
    let store = bed.open();
    let (held, _) = lock(&store).await;
    assert_eq!(store.list("demo.lock/").await.unwrap(), ["demo.lock/lease.json"]);
    held.release.await.unwrap();
    assert!(store.list("demo.lock/").await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs moto"]
async fn settings_come_from_a_profile_and_the_environment() {
    if let Some(url) = store_of_second_process() {
        let store = StoreUrl::parse(&url, Path::new("/")).unwrap().open().await.unwrap();
        assert_eq!(store.url(), url);
        let _held = lock(&store).await;
        let lease = String::from_utf8(content(&store, "demo.lock/lease.json").await).unwrap();
        return assert!(lease.contains("\"ttlSeconds\": 420"), "{lease}");
    }
    let bed = Bed::s3();
    let (config, unused) = (bed.dir.path().join("config"), crate::support::proxy::Proxy::to(bed.proxy().addr()));
    std::fs::write(&config, "[profile ops]\nregion=us-east-1\naws_access_key_id=a\naws_secret_access_key=b\n").unwrap();
    let test = "s3::settings_come_from_a_profile_and_the_environment";
    succeeds(
        second_process(&this_program(), test, &format!("s3://{}/env=test/a b", bed.name))
            .env("HOME", bed.dir.path())
            .env("AWS_CONFIG_FILE", config)
            .envs([("AWS_PROFILE", "ops"), ("HULLCTL_LOCK_TTL", "7m")])
            .env("AWS_ENDPOINT_URL", format!("http://{}", unused.addr()))
            .env("AWS_ENDPOINT_URL_S3", format!("http://{}", bed.proxy().addr())),
    );
    assert_eq!(unused.connections(), 0);
    assert!(bed.open().holder("demo").await.unwrap().is_some());
}

/// A store on a stand-in that gives the answers which moto never does.
async fn scripted(answer: impl Fn(&Request<Incoming>) -> Response<String> + Send + Sync + 'static) -> Arc<dyn Store> {
    served("bucket", move |request| std::future::ready(answer(&request))).await
}

/// A store on moto, behind a proxy that edits each request's headers, or refuses it with a 412 if `edit` says false.
async fn behind(bed: &Bed, edit: fn(&mut HeaderMap) -> bool) -> Arc<dyn Store> {
    let moto = bed.proxy().addr();
    let forward = move |request: Request<Incoming>| async move {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        if !edit(&mut head.headers) {
            return refusal(412, "PreconditionFailed");
        }
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = client.request(head.method, format!("http://{moto}{}", head.uri)).headers(head.headers);
        let answer = request.body(body).send().await.unwrap();
        let mut passed_on = Response::builder().status(answer.status());
        *passed_on.headers_mut().unwrap() = answer.headers().clone();
        passed_on.body(answer.text().await.unwrap()).unwrap()
    };
    served(&bed.name, forward).await
}

async fn served<F: Future<Output = Response<String>> + Send + 'static>(
    bucket: &str,
    answer: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
) -> Arc<dyn Store> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (addr, answer): (SocketAddr, _) = (listener.local_addr().unwrap(), Arc::new(answer));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let answer = answer.clone();
            let service = hyper::service::service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
            let socket = hyper_util::rt::TokioIo::new(socket);
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(socket, service));
        }
    });
    Arc::new(S3Store::new(bucket, "", &aws(addr), LONG).unwrap())
}

fn refusal(status: u16, code: &str) -> Response<String> {
    let body = format!("<Error><Code>{code}</Code><Message>No.</Message><Token-0>{SESSION_TOKEN}</Token-0></Error>");
    Response::builder().status(status).body(body).unwrap()
}

fn object(headers: &[(&str, &str)], body: &str) -> Response<String> {
    let start = Response::builder().header("etag", "\"7\"").header("last-modified", "Mon, 01 Jan 2001 00:00:00 GMT");
    headers.iter().fold(start, |answer, (name, value)| answer.header(*name, *value)).body(body.to_owned()).unwrap()
}

fn header(request: &Request<Incoming>, name: &str) -> String {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned()
}

#[tokio::test]
async fn a_bucket_in_another_region_is_followed() {
    let store = scripted(|request| match header(request, "authorization").contains("/eu-west-3/s3/") {
        true => object(&[], "found"),
        false => {
            Response::builder().status(301).header("x-amz-bucket-region", "eu-west-3").body(String::new()).unwrap()
        }
    });
    assert_eq!(content(&store.await, KEY).await, b"found");
}

#[tokio::test]
async fn an_error_never_quotes_the_session_token() {
    let error = complaint(scripted(|_| refusal(400, "ExpiredToken")).await.get(KEY).await);
    assert_eq!(error, format!("can't read {KEY} in the store s3://bucket: ExpiredToken: No"));
}

#[tokio::test]
async fn a_write_that_arrived_behind_an_error_is_no_conflict() {
    let mark = Mutex::new(None);
    let store = scripted(move |request| match (request.method().as_str(), &mut *mark.lock().unwrap()) {
        ("PUT", mark @ None) => {
            *mark = Some(header(request, "x-amz-meta-hullctl-write"));
            refusal(500, "InternalError")
        }
        ("PUT", _) => refusal(412, "PreconditionFailed"),
        (_, mark) => object(&[("x-amz-meta-hullctl-write", mark.as_ref().unwrap())], "x"),
    });
    assert_eq!(store.await.put(KEY, b"x", None).await.unwrap(), Version("\"7\"".into()));
}

#[tokio::test]
async fn a_409_is_a_conflict_only_if_the_object_changed() {
    let busy = || refusal(409, "ConditionalRequestConflict");
    let store = scripted(move |request| if request.method() == "PUT" { busy() } else { object(&[], "x") }).await;
    assert!(complaint(store.put(KEY, b"y", Some(&Version("\"7\"".into()))).await).contains("try again"));
    assert!(store.put(KEY, b"y", Some(&Version("\"6\"".into()))).await.unwrap_err().is::<Conflict>());
}

#[tokio::test]
async fn the_servers_clock_decides_expiry_and_a_deletion_is_conditional() {
    let holder = Holder::this_process("converge");
    let lease =
        serde_json::json!({"holder": holder, "token": "t", "renewed": "2001-01-01T00:00:00Z", "ttlSeconds": 60});
    let deleted = Arc::new(Mutex::new(Vec::new()));
    let seen = deleted.clone();
    let store = scripted(move |request| {
        seen.lock().unwrap().extend((request.method() == "DELETE").then(|| header(request, "if-match")));
        object(&[("date", "Mon, 01 Jan 2001 00:00:01 GMT")], &lease.to_string())
    })
    .await;
    assert_eq!(store.holder("demo").await.unwrap(), Some(holder));
    store.break_lock("demo").await.unwrap();
    assert_eq!(*deleted.lock().unwrap(), ["\"7\""]);
}

#[tokio::test]
async fn a_write_carries_the_checksum_that_object_lock_demands() {
    let store = scripted(|request| match header(request, "x-amz-checksum-sha256").is_empty() {
        true => refusal(400, "InvalidRequest"),
        false => object(&[], ""),
    });
    assert_eq!(store.await.put(KEY, b"x", None).await.unwrap(), Version("\"7\"".into()));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_server_that_ignores_either_write_condition_gives_no_lock() {
    let bed = Bed::s3();
    let edits: [fn(&mut HeaderMap) -> bool; 2] =
        [|headers| (headers.remove("if-match"), true).1, |headers| (headers.remove("if-none-match"), true).1];
    for edit in edits {
        let store = behind(&bed, edit).await;
        let error = store.clone().try_lock("demo", &Holder::this_process("bootstrap")).await.err().unwrap();
        assert!(Code::of(&error) == Code::Refused && error.to_string().contains("ignores the conditions"), "{error}");
        assert!(store.list("demo.lock/").await.unwrap().is_empty());
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_server_that_wants_its_etags_without_quotes_works() {
    let bed = Bed::s3();
    let only_bare = |headers: &mut HeaderMap| {
        let Some(tag) = headers.get("if-match").map(|tag| tag.to_str().unwrap().to_owned()) else { return true };
        headers.insert("if-match", format!("\"{tag}\"").parse().unwrap());
        !tag.contains('"')
    };
    let store = behind(&bed, only_bare).await;
    let first = store.put(KEY, b"1", None).await.unwrap();
    store.put(KEY, b"2", Some(&first)).await.unwrap();
    assert!(store.put(KEY, b"3", Some(&first)).await.unwrap_err().is::<Conflict>());
    assert_eq!(content(&store, KEY).await, b"2");

    lock(&store).await.0.release.await.unwrap();
    let (_held, holder) = lock(&behind(&bed, only_bare).await).await;
    assert_eq!(behind(&bed, only_bare).await.break_lock("demo").await.unwrap(), Some(holder));
    assert_eq!(store.holder("demo").await.unwrap(), None);
}
