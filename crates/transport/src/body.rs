//! Reads request bodies within a limit for each and a budget for all.

use std::{io::Read, sync::Arc};

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode, header},
};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Refusal;

/// Before and after decompression.
pub const MAX_BODY_BYTES: usize = 32 << 20;
const INFLATE_STEP_BYTES: usize = 1 << 20;
/// 8 MiB, which every zstd decoder must accept; a frame could otherwise ask for 128.
const ZSTD_WINDOW_LOG: u32 = 23;

/// The memory that all requests in hand may take together.
#[derive(Clone)]
pub struct Budget(Arc<Semaphore>);

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes)))
    }

    pub fn account(&self) -> Account {
        Account { budget: self.clone(), taken: None }
    }
}

/// One request's part of the budget, given back when this is dropped.
pub struct Account {
    budget: Budget,
    taken: Option<OwnedSemaphorePermit>,
}

impl Account {
    pub fn take(&mut self, bytes: usize) -> Result<(), Refusal> {
        let permit =
            u32::try_from(bytes).ok().and_then(|bytes| self.budget.0.clone().try_acquire_many_owned(bytes).ok());
        let permit = permit.ok_or_else(|| Refusal::unavailable("too many large requests at once; try again"))?;
        match &mut self.taken {
            Some(taken) => taken.merge(permit),
            None => self.taken = Some(permit),
        }
        Ok(())
    }

    /// The body as it was sent.
    pub async fn read(&mut self, headers: &HeaderMap, mut body: Body) -> Result<Bytes, Refusal> {
        let declared = text(headers, header::CONTENT_LENGTH.as_str()).parse().unwrap_or(0);
        if declared > MAX_BODY_BYTES {
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(declared.min(INFLATE_STEP_BYTES));
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Refusal::bad_request("the body was cut short"))?;
            let Ok(data) = frame.into_data() else { continue };
            if bytes.len() + data.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            self.take(data.len())?;
            bytes.extend_from_slice(&data);
        }
        Ok(bytes.into())
    }

    pub fn decompress(&mut self, encoding: &str, bytes: Bytes) -> Result<Bytes, Refusal> {
        let damaged = |_| Refusal::bad_request(format!("the body is not valid {encoding}"));
        let mut decoder: Box<dyn Read> = match encoding.to_ascii_lowercase().as_str() {
            "" | "identity" => return Ok(bytes),
            "gzip" | "x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(&bytes[..])),
            "deflate" => Box::new(flate2::bufread::ZlibDecoder::new(&bytes[..])),
            "zstd" => {
                let mut decoder = zstd::Decoder::with_buffer(&bytes[..]).map_err(damaged)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG).map_err(damaged)?;
                Box::new(decoder)
            }
            _ => {
                return Err(Refusal::new(
                    StatusCode::UNSUPPORTED_MEDIA_TYPE,
                    "the encoding must be gzip, deflate, zstd or none",
                ));
            }
        };
        let mut plain = Vec::with_capacity(bytes.len().min(INFLATE_STEP_BYTES) * 2);
        loop {
            let added = decoder.by_ref().take(INFLATE_STEP_BYTES as u64).read_to_end(&mut plain).map_err(damaged)?;
            if plain.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            self.take(added)?;
            if added < INFLATE_STEP_BYTES {
                return Ok(plain.into());
            }
        }
    }
}

/// A header's value; empty when it is absent or not text.
pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
}

fn too_large() -> Refusal {
    let message = format!("the body is larger than {} MiB, before or after decompression", MAX_BODY_BYTES >> 20);
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}
