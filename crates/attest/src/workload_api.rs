//! Evidence from the SPIFFE Workload API.
//!
//! The two gRPC calls use `h2` and `prost`, because a gRPC framework would also enable HTTP/2 in the gateway's client.

use std::path::Path;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use jiff::Timestamp;
use prost::Message;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio::net::UnixStream;
use x509_parser::{certificate::X509Certificate, prelude::FromDer};

use crate::{Evidence, Unusable, error::shown};

const MAX_MESSAGE: usize = 4 << 20;

/// `X509SVIDResponse` or `JWTSVIDResponse`. The fields that are read have the same tags and wire types in both.
#[derive(Message)]
struct Response {
    #[prost(message, repeated, tag = "1")]
    svids: Vec<Svid>,
}

#[derive(Message)]
struct Svid {
    #[prost(string, tag = "1")]
    id: String,
    /// Concatenated DER certificates, or a token.
    #[prost(bytes = "vec", tag = "2")]
    document: Vec<u8>,
    /// Meaningful only for an X.509-SVID.
    #[prost(bytes = "vec", tag = "3")]
    key: Vec<u8>,
}

#[derive(Message)]
struct JwtRequest {
    #[prost(string, repeated, tag = "1")]
    audience: Vec<String>,
}

/// Signs evidence for a Node with the X.509-SVID that has this SPIFFE ID, or with the default SVID.
pub async fn x509(
    socket: &Path,
    id: Option<&str>,
    node: &str,
    uid: &str,
    now: Timestamp,
) -> Result<Evidence, Unusable> {
    let svid = call(socket, "FetchX509SVID", ()).await?.choose(id)?;
    let (mut chain, mut rest) = (Vec::new(), &svid.document[..]);
    while !rest.is_empty() {
        let (after, _) = X509Certificate::from_der(rest).map_err(failed)?;
        chain.push(CertificateDer::from(rest[..rest.len() - after.len()].to_vec()));
        rest = after;
    }
    Evidence::signed(chain, PrivatePkcs8KeyDer::from(svid.key).into(), node, uid, now)
}

/// Gets a JWT-SVID for `audience`, with this SPIFFE ID or the default one.
pub async fn jwt(socket: &Path, id: Option<&str>, audience: &str) -> Result<Evidence, Unusable> {
    let svid = call(socket, "FetchJWTSVID", JwtRequest { audience: vec![audience.into()] }).await?.choose(id)?;
    Evidence::from_token(str::from_utf8(&svid.document).map_err(failed)?, audience)
}

impl Response {
    fn choose(self, wanted: Option<&str>) -> Result<Svid, Unusable> {
        let offered = metes_policy::list(self.svids.iter().map(|svid| shown(&svid.id)));
        let svid = self.svids.into_iter().find(|svid| wanted.is_none_or(|wanted| svid.id == wanted));
        svid.ok_or_else(|| {
            Unusable(format!("no such SVID (the agent offers: {offered}); check the registration entries"))
        })
    }
}

fn failed(error: impl std::fmt::Display) -> Unusable {
    Unusable(format!("cannot get an SVID: {error}; check that a SPIFFE agent serves the socket and knows this process"))
}

fn refused(headers: &HeaderMap) -> Unusable {
    failed(shown(headers.get("grpc-message").and_then(|text| text.to_str().ok()).unwrap_or("an empty answer")))
}

/// Returns the first message of the response. A stream of SVIDs never ends, so the rest is not awaited.
async fn call(socket: &Path, method: &str, message: impl Message) -> Result<Response, Unusable> {
    let stream = UnixStream::connect(socket).await.map_err(failed)?;
    let (client, connection) = h2::client::handshake(stream).await.map_err(failed)?;
    let exchange = async {
        let request = http::Request::post(format!("http://localhost/SpiffeWorkloadAPI/{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .header("workload.spiffe.io", "true");
        let mut client = client.ready().await.map_err(failed)?;
        let (response, mut sender) = client.send_request(request.body(()).map_err(failed)?, false).map_err(failed)?;
        let message = message.encode_to_vec();
        let length = u32::try_from(message.len()).map_err(failed)?.to_be_bytes();
        sender.send_data(Bytes::from([&[0][..], &length, &message].concat()), true).map_err(failed)?;

        let (head, mut body) = response.await.map_err(failed)?.into_parts();
        let mut received = BytesMut::new();
        while let Some(chunk) = body.data().await.transpose().map_err(failed)? {
            body.flow_control().release_capacity(chunk.len()).map_err(failed)?;
            received.extend_from_slice(&chunk);
            let Some(([_compressed, length @ ..], rest)) = received.split_first_chunk::<5>() else { continue };
            match u32::from_be_bytes(*length) as usize {
                length if length > MAX_MESSAGE => return Err(failed("the answer is too large")),
                length if let Some(message) = rest.get(..length) => return Response::decode(message).map_err(failed),
                _ => {}
            }
        }
        Err(refused(&body.trailers().await.map_err(failed)?.unwrap_or(head.headers)))
    };
    // This only drives the connection. If the connection ends, the exchange reports the result.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = exchange => outcome,
        outcome = drive => outcome,
    }
}
