//! The read-only HTTP endpoint.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::host::Telemetry;
use super::stats::{SAMPLE_INTERVAL, now_ms};
use super::{health, metrics, report};

const MAX_CONNECTIONS: usize = 128;
const CONNECTION_TIME_LIMIT: Duration = Duration::from_secs(10);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(200);
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'";

impl Telemetry {
    /// Listens, then serves in the background. Gives the address, whose port the system may have chosen.
    pub async fn serve(&self, address: SocketAddr) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        tokio::spawn(accept(listener, routes(self.clone())));
        tokio::spawn(keep_history(self.clone()));
        Ok(address)
    }
}

fn routes(telemetry: Telemetry) -> Router {
    type Shared = State<Telemetry>;
    Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/page.css", asset("text/css; charset=utf-8", include_str!("page/page.css")))
        .route("/page.js", asset("text/javascript; charset=utf-8", include_str!("page/page.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("page/icon.svg")))
        .route("/status.json", get(|State(host): Shared| async move { Json(report::report(&host)) }))
        .route("/metrics", get(scrape))
        .route("/healthz", get(|State(host): Shared| async move { verdict(health::stuck(&host, Instant::now())) }))
        .route("/readyz", get(|State(host): Shared| async move { verdict(health::unready(&host)) }))
        .layer(axum::middleware::map_response(add_headers))
        .with_state(telemetry)
}

fn asset(content_type: &'static str, body: &'static str) -> MethodRouter<Telemetry> {
    get(move || async move { ([(CONTENT_TYPE, content_type)], body) })
}

async fn scrape(State(telemetry): State<Telemetry>) -> Response {
    match metrics::render(&telemetry) {
        Ok(body) => ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn verdict(faults: Vec<String>) -> (StatusCode, String) {
    if faults.is_empty() {
        (StatusCode::OK, "ok\n".to_owned())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, faults.join("\n") + "\n")
    }
}

async fn add_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(PAGE_POLICY));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Unlike `axum::serve`, this bounds connections in number and time: they share file descriptors with the pipelines.
async fn accept(listener: TcpListener, routes: Router) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        let service = TowerToHyperService::new(routes.clone());
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            // A client that hangs up or stalls is no news for the log.
            let _ = tokio::time::timeout(CONNECTION_TIME_LIMIT, connection).await;
            drop(slot);
        });
    }
}

/// So that the page's charts are full as soon as it opens.
async fn keep_history(telemetry: Telemetry) {
    loop {
        for stats in telemetry.pipelines().values() {
            stats.figures().take_sample(now_ms());
        }
        tokio::time::sleep(SAMPLE_INTERVAL).await;
    }
}
