//! Tokens for SASL OAUTHBEARER, by OAuth's client credentials grant.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, StatusCode, header};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use url::form_urlencoded;

use super::error::Error;
use super::options::{OAUTH_EXTENSIONS, option};
use crate::config::{Kafka, OAuth, Secret};
use crate::https;

const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// For a token that does not say when it expires.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);

pub struct Token {
    pub value: Secret,
    pub lifetime: Duration,
}

/// Names and values in turn, from `name=value,name=value`.
pub fn extensions(kafka: &Kafka) -> Result<Vec<String>, String> {
    let pairs = option(kafka, OAUTH_EXTENSIONS).into_iter().flat_map(|list| list.split(','));
    let pairs: Option<Vec<_>> = pairs.map(|pair| pair.split_once('=')).collect();
    let pairs = pairs.ok_or_else(|| format!("the Kafka option `{OAUTH_EXTENSIONS}` must be `name=value,...`"))?;
    Ok(pairs.into_iter().flat_map(|(name, value)| [name.trim().to_owned(), value.trim().to_owned()]).collect())
}

/// Blocks, so it must not be called from a task.
pub fn fetch_token(oauth: &OAuth) -> Result<Token, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| unreachable_endpoint(&cause))?;
    let answer = runtime.block_on(async { tokio::time::timeout(TIMEOUT, request(oauth)).await });
    runtime.shutdown_background();
    let (status, body) = answer.map_err(|cause| unreachable_endpoint(&cause))??;
    read_answer(status, &body, jiff::Timestamp::now().as_second())
}

async fn request(oauth: &OAuth) -> Result<(StatusCode, Bytes), Error> {
    let unusable = |cause: &dyn std::error::Error| Error::refusal(format!("`kafka.oauth` is unusable: {cause}"));
    let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let credentials = format!("{}:{}", encode(&oauth.client_id), encode(oauth.client_secret.expose()));
    let scope = oauth.scope.as_deref().map(|scope| format!("&scope={}", encode(scope))).unwrap_or_default();
    let request = Request::post(oauth.token_url.as_str())
        .header(header::AUTHORIZATION, format!("Basic {}", STANDARD.encode(credentials)))
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        .header(header::ACCEPT, "application/json")
        .body(Full::new(Bytes::from(format!("grant_type=client_credentials{scope}"))))
        .map_err(|cause| unusable(&cause))?;
    let connector = https::connector(&oauth.tls).map_err(|cause| unusable(&cause))?;
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let response = client.request(request).await.map_err(|cause| unreachable_endpoint(&cause))?;
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await;
    Ok((status, body.map_err(|cause| unreachable_endpoint(&*cause))?.to_bytes()))
}

fn unreachable_endpoint(error: &(dyn std::error::Error + 'static)) -> Error {
    let causes: Vec<_> = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    let causes = causes.join(": ");
    if let Some(fault) = https::certificate_fault(&causes) {
        Error::refusal(format!("TLS with the OAuth endpoint failed: {fault}; check `kafka.oauth.tls` ({causes})"))
    } else {
        Error::outage(format!("cannot get an OAuth token for Kafka: {causes}"))
    }
}

/// Errors do not quote the body, which may hold a token or echo the secret.
fn read_answer(status: StatusCode, body: &[u8], now: i64) -> Result<Token, Error> {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    if status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT) {
        return Err(Error::outage(format!("cannot get an OAuth token for Kafka: the endpoint answered {status}")));
    }
    if !status.is_success() {
        let refused = match (answer["error"].as_str(), status) {
            (Some("invalid_scope"), _) => "the scope",
            (_, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                "the client id or secret"
            }
            _ => "the request; check `kafka.oauth.token_url`",
        };
        return Err(Error::refusal(format!("the OAuth endpoint refused {refused} ({status})")));
    }
    let token = answer["access_token"].as_str();
    let token = token.ok_or_else(|| Error::refusal("the OAuth endpoint's answer has no `access_token`"))?;
    let stated = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    let seconds = stated.or_else(|| u64::try_from(expiry_claim(token)?.checked_sub(now)?).ok());
    let lifetime = seconds.map_or(ASSUMED_LIFETIME, Duration::from_secs);
    Ok(Token { value: token.into(), lifetime: lifetime.clamp(Duration::from_secs(1), MAX_LIFETIME) })
}

fn expiry_claim(token: &str) -> Option<i64> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lifetime_comes_from_the_answer_or_else_the_token() {
        let jwt = format!("e30.{}.", URL_SAFE_NO_PAD.encode(r#"{"exp":1100}"#));
        for (answer, seconds) in [
            (format!(r#"{{"access_token":"{jwt}","expires_in":60}}"#), 60),
            (format!(r#"{{"access_token":"{jwt}","expires_in":"70"}}"#), 70),
            (format!(r#"{{"access_token":"{jwt}"}}"#), 100),
            (r#"{"access_token":"opaque"}"#.to_owned(), 300),
        ] {
            assert_eq!(read_answer(StatusCode::OK, answer.as_bytes(), 1000).unwrap().lifetime.as_secs(), seconds);
        }
    }

    #[test]
    fn only_a_failing_endpoint_is_an_outage() {
        for (status, outage) in [(503, true), (429, true), (401, false), (404, false), (200, false)] {
            let error = read_answer(StatusCode::from_u16(status).unwrap(), b"hunter2", 0).err().unwrap();
            assert_eq!((error.is_outage(), error.to_string().contains("hunter2")), (outage, false));
        }
    }
}
