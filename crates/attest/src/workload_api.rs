//! Evidence from the SPIFFE Workload API.
//!
//! Two gRPC calls, made with `h2` and `prost`. A gRPC framework would turn HTTP/2 on in every gateway's client too.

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

#[derive(Message)]
struct X509Response {
    #[prost(message, repeated, tag = "1")]
    svids: Vec<X509Svid>,
}

#[derive(Message)]
struct X509Svid {
    #[prost(string, tag = "1")]
    id: String,
    /// DER certificates, one after another.
    #[prost(bytes = "vec", tag = "2")]
    chain: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    key: Vec<u8>,
}

#[derive(Message)]
struct JwtRequest {
    #[prost(string, repeated, tag = "1")]
    audience: Vec<String>,
}

#[derive(Message)]
struct JwtResponse {
    #[prost(message, repeated, tag = "1")]
    svids: Vec<JwtSvid>,
}

#[derive(Message)]
struct JwtSvid {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    token: String,
}

/// Signs for a Node with the X.509-SVID of this SPIFFE ID, or else the default one.
pub async fn x509(
    socket: &Path,
    id: Option<&str>,
    node: &str,
    uid: &str,
    now: Timestamp,
) -> Result<Evidence, Unusable> {
    let response: X509Response = call(socket, "FetchX509SVID", ()).await?;
    let svid = choose(response.svids, |svid| &svid.id, id)?;
    let (mut chain, mut rest) = (Vec::new(), &svid.chain[..]);
    while !rest.is_empty() {
        let (after, _) = X509Certificate::from_der(rest).map_err(failed)?;
        chain.push(CertificateDer::from(rest[..rest.len() - after.len()].to_vec()));
        rest = after;
    }
    Evidence::signed(chain, PrivatePkcs8KeyDer::from(svid.key).into(), node, uid, now)
}

/// Gets a JWT-SVID for `audience`, of this SPIFFE ID or else the default one.
pub async fn jwt(socket: &Path, id: Option<&str>, audience: &str) -> Result<Evidence, Unusable> {
    let response: JwtResponse = call(socket, "FetchJWTSVID", JwtRequest { audience: vec![audience.into()] }).await?;
    Evidence::from_token(&choose(response.svids, |svid| &svid.id, id)?.token, audience)
}

fn choose<T>(svids: Vec<T>, id_of: fn(&T) -> &String, wanted: Option<&str>) -> Result<T, Unusable> {
    let offered = metes_policy::list(svids.iter().map(|svid| shown(id_of(svid))));
    let svid = svids.into_iter().find(|svid| wanted.is_none_or(|wanted| id_of(svid) == wanted));
    svid.ok_or_else(|| Unusable(format!("it offers no such SVID (it has: {offered}); check the registration entries")))
}

fn failed(error: impl std::fmt::Display) -> Unusable {
    Unusable(format!("it gave no SVID: {error}; check that a SPIFFE agent serves it, and knows this process"))
}

fn refused(headers: &HeaderMap) -> Unusable {
    failed(shown(headers.get("grpc-message").and_then(|text| text.to_str().ok()).unwrap_or("an empty answer")))
}

/// The first message of the answer. A stream of SVIDs never ends, so the rest is not awaited.
async fn call<T: Message + Default>(socket: &Path, method: &str, message: impl Message) -> Result<T, Unusable> {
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
                length if let Some(message) = rest.get(..length) => return T::decode(message).map_err(failed),
                _ => {}
            }
        }
        Err(refused(&body.trailers().await.map_err(failed)?.unwrap_or(head.headers)))
    };
    // When the connection ends, so does the exchange, with what it has got.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = exchange => outcome,
        outcome = drive => outcome,
    }
}
