//! Tokens for SASL OAUTHBEARER, by OAuth's client credentials grant.

use std::fmt::Display;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use hyper::{Request, StatusCode, header};
use serde_json::Value;
use url::form_urlencoded;

use crate::config::{OAuth, Secret};
use crate::http;
use crate::kafka::Error;

const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// For a token that does not say when it expires.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);

pub struct Token {
    pub value: Secret,
    pub lifetime: Duration,
}

/// Blocks, so it must not be called from a task.
pub fn fetch_token(oauth: &OAuth) -> Result<Token, Error> {
    let unusable = |cause: &dyn Display| Error::refusal(format!("`kafka.oauth` is unusable: {cause}"));
    let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let credentials = http::basic_authorization(&encode(&oauth.client_id), &encode(oauth.client_secret.expose()));
    let scope = oauth.scope.as_deref().map(|scope| format!("&scope={}", encode(scope))).unwrap_or_default();
    let request = Request::post(oauth.token_url.as_str())
        .header(header::AUTHORIZATION, credentials)
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        .header(header::ACCEPT, "application/json")
        .body(Bytes::from(format!("grant_type=client_credentials{scope}")).into())
        .map_err(|cause| unusable(&cause))?;
    let client = http::client(&oauth.tls).map_err(|cause| unusable(&cause))?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| outage(&cause))?;
    let answer = runtime.block_on(http::send(&client, request, TIMEOUT, MAX_ANSWER_BYTES));
    runtime.shutdown_background();
    match answer {
        Ok((status, body)) => read_answer(status, &body, jiff::Timestamp::now().as_second()),
        Err(http::Error::Certificate { fault, cause }) => Err(Error::refusal(format!(
            "TLS with the OAuth endpoint failed: {fault}; check `kafka.oauth.tls` ({cause})"
        ))),
        Err(error) => Err(outage(&format!("the endpoint {error}"))),
    }
}

fn outage(cause: &dyn Display) -> Error {
    Error::outage(format!("cannot get an OAuth token for Kafka: {cause}"))
}

/// Errors do not quote the body, which may hold a token or echo the secret.
fn read_answer(status: StatusCode, body: &[u8], now: i64) -> Result<Token, Error> {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    if status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT) {
        return Err(outage(&format!("the endpoint answered {status}")));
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
