//! As much of gRPC as a proxy needs: framing, statuses, and relaying a response.

use std::convert::Infallible;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::{Stream, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, TE};
use hyper::{HeaderMap, Request, Response};

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// The outcome of a call that has one response.
pub type Reply = Result<Bytes, Status>;

const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
const STATUS: &str = "grpc-status";
const MESSAGE: &str = "grpc-message";
/// A flag for compression, which neither engines nor plugins use, and a length.
const PREFIX: usize = 5;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message} (gRPC status {code})")]
pub struct Status {
    pub code: u16,
    message: String,
}

impl Status {
    const OK: u16 = 0;
    const CANCELLED: u16 = 1;
    const UNKNOWN: u16 = 2;
    pub const UNIMPLEMENTED: u16 = 12;
    const UNAVAILABLE: u16 = 14;

    pub fn cancelled() -> Self {
        Self { code: Self::CANCELLED, message: "the call was cancelled".into() }
    }

    /// The only kind whose message an engine shows.
    pub fn failed(message: impl Into<String>) -> Self {
        Self { code: Self::UNKNOWN, message: message.into() }
    }

    pub fn unimplemented() -> Self {
        Self { code: Self::UNIMPLEMENTED, message: "the plugin has no such method".into() }
    }

    /// An engine reports this as it does the crash of a plugin of its own: "Plugin did not respond".
    pub fn crashed() -> Self {
        Self { code: Self::UNAVAILABLE, message: "the plugin ended unexpectedly".into() }
    }

    fn read(headers: &HeaderMap) -> Option<Self> {
        let text = |name| headers.get(name)?.to_str().ok();
        Some(Self { code: text(STATUS)?.parse().ok()?, message: text(MESSAGE).unwrap_or_default().into() })
    }

    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(STATUS, self.code.into());
        let printable = self.message.replace(|c| !matches!(c, ' '..='~'), " ");
        headers.insert(MESSAGE, printable.trim().parse().expect("printable ASCII is a valid header"));
        headers
    }
}

/// A call that the host makes itself. `path` is `/service/method`.
pub fn request(path: &str, message: &[u8]) -> Result<Request<Body>, Status> {
    let body = Full::new(frame(message)).map_err(|never: Infallible| match never {}).boxed_unsync();
    let request = Request::post(format!("http://plugin{path}")).header(CONTENT_TYPE, GRPC).header(TE, "trailers");
    request.body(body).map_err(|error| Status::failed(error.to_string()))
}

/// The one message of an engine's request.
pub async fn read_request(request: Request<Incoming>) -> Reply {
    unframe(request.into_body().collect().await.map_err(|_| Status::cancelled())?.to_bytes())
}

/// The one message of a plugin's response.
pub async fn read_response(response: Response<Incoming>) -> Reply {
    let (head, body) = response.into_parts();
    let body = body.collect().await.map_err(|_| Status::crashed())?;
    match Status::read(body.trailers().unwrap_or(&head.headers)).ok_or_else(Status::crashed)? {
        Status { code: Status::OK, .. } => unframe(body.to_bytes()),
        failure => Err(failure),
    }
}

pub fn respond(reply: Reply) -> Response<Body> {
    match reply {
        Ok(message) => {
            let ok = Status { code: Status::OK, message: String::new() };
            streaming(stream::iter([Frame::data(frame(&message)), Frame::trailers(ok.headers())]))
        }
        Err(status) => streaming(stream::iter([Frame::trailers(status.headers())])),
    }
}

/// A stream that stays open and says nothing.
pub fn silence() -> Response<Body> {
    streaming(stream::pending())
}

/// Passes a plugin's response on as it arrives, and keeps `held` until its end.
pub fn relay(response: Response<Incoming>, held: impl Send + 'static) -> Response<Body> {
    if response.headers().contains_key(STATUS) {
        // A status with no message must come in headers that end the stream.
        return response.map(|_| Empty::new().map_err(|never: Infallible| match never {}).boxed_unsync());
    }
    streaming(stream::unfold(Some((response.into_body(), held)), |state| async {
        let (mut body, held) = state?;
        Some(match body.frame().await {
            Some(Ok(frame)) if frame.is_data() => (frame, Some((body, held))),
            Some(Ok(trailers)) => (trailers, None),
            Some(Err(_)) | None => (Frame::trailers(Status::crashed().headers()), None),
        })
    }))
}

fn streaming(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Response<Body> {
    let mut response = Response::new(StreamBody::new(futures::StreamExt::map(frames, Ok)).boxed_unsync());
    response.headers_mut().insert(CONTENT_TYPE, GRPC);
    response
}

fn frame(message: &[u8]) -> Bytes {
    let mut framed = BytesMut::with_capacity(PREFIX + message.len());
    framed.put_u8(0);
    framed.put_u32(message.len() as u32);
    framed.put_slice(message);
    framed.freeze()
}

fn unframe(mut body: Bytes) -> Reply {
    let whole = body.len() >= PREFIX && body.get_u8() == 0 && body.get_u32() as usize == body.len();
    if whole { Ok(body) } else { Err(Status::failed("the provider host expected one uncompressed message")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_whole_uncompressed_message_is_read() {
        assert_eq!(unframe(frame(b"hello")).unwrap(), "hello");
        assert_eq!(unframe(frame(b"")).unwrap(), "");
        for bad in [&b""[..], b"\0\0\0\0\x02a", b"\x01\0\0\0\x01a", b"\0\0\0\0\0\0\0\0\0\0"] {
            assert!(unframe(Bytes::from_static(bad)).unwrap_err().message.contains("one uncompressed message"));
        }
    }

    #[test]
    fn any_message_fits_in_a_header() {
        let status = Status::read(&Status::failed("no\nsuch file: é").headers()).unwrap();
        assert_eq!(status.to_string(), "no such file: (gRPC status 2)");
    }
}
