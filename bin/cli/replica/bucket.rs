//! The library's `Bucket`, on `object_store`.

use std::error::Error as StdError;
use std::io;

use futures_util::{StreamExt, TryStreamExt, stream};
use millpond::replica::Bucket;
use millpond::{Error, ErrorKind, Result};
use object_store::client::HttpError;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, RetryError};
use tokio::runtime::Runtime;

use super::secrets::Secrets;

pub struct Storage {
    url: String,
    client: Box<dyn ObjectStore>,
    prefix: Path,
    secrets: Secrets,
    /// It has no thread. Whoever waits for an answer drives it.
    runtime: Runtime,
}

/// The first cause of this type.
fn cause_of<T: StdError + 'static>(error: &object_store::Error) -> Option<&T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(Some(error as &dyn StdError), |&cause| cause.source())
}

/// The service's name for a failure. The rest of its answer may quote our keys.
fn code_of(answer: &RetryError) -> Option<&str> {
    let code = answer
        .body()?
        .split_once("<Code>")?
        .1
        .split_once("</Code>")?
        .0;
    Some(code).filter(|code| code.len() <= 64 && code.chars().all(|c| c.is_ascii_alphanumeric()))
}

impl Storage {
    pub fn new(
        url: String,
        client: Box<dyn ObjectStore>,
        prefix: Path,
        secrets: Secrets,
    ) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        Ok(Self {
            url,
            client,
            prefix,
            secrets,
            runtime,
        })
    }

    fn path(&self, name: &str) -> Path {
        self.prefix
            .parts()
            .chain(name.split('/').map(Into::into))
            .collect()
    }

    fn failed(&self, verb: &str, name: &str, error: &object_store::Error) -> Error {
        let doing = format!("{verb} {}/{name}", self.url);
        let root = causes(error)
            .last()
            .map(ToString::to_string)
            .unwrap_or_default();
        let answer = cause_of::<RetryError>(error)
            .and_then(|answer| Some((answer.status()?, code_of(answer))));
        let (kind, cause, remedy) = match answer {
            Some((status, code)) => {
                let (kind, remedy) = match (status.as_u16(), code) {
                    (401 | 403, _) => (
                        ErrorKind::PermissionDenied,
                        "check the keys, what they may do, and the clock",
                    ),
                    (404, _) => (ErrorKind::NotFound, "check the bucket's name, or create it"),
                    (501, _) => (
                        ErrorKind::Incompatible,
                        "use storage that has conditional writes",
                    ),
                    (200 | 408 | 409 | 429 | 500.., _) | (_, Some("RequestTimeout")) => {
                        (ErrorKind::TimedOut, "see to the server")
                    }
                    _ => (ErrorKind::Io, "check the endpoint and the region"),
                };
                (
                    kind,
                    format!("the server answered {status} {}", code.unwrap_or_default()),
                    remedy,
                )
            }
            None if cause_of::<HttpError>(error).is_some() => (
                ErrorKind::TimedOut,
                format!("the server is unreachable ({root})"),
                "check the endpoint and the network",
            ),
            None => match cause_of::<io::Error>(error).and_then(io::Error::raw_os_error) {
                Some(errno) => return Error::io(doing, io::Error::from_raw_os_error(errno)),
                None => (ErrorKind::Io, root, "check the endpoint and the region"),
            },
        };
        Error::new(
            kind,
            format!("cannot {doing}: {}; {remedy}", self.secrets.hide(&cause)),
        )
    }
}

impl Bucket for Storage {
    fn url(&self) -> &str {
        &self.url
    }

    fn get(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        let read = self.runtime.block_on(async {
            let found = self.client.get(&self.path(name)).await?;
            let mut bytes = Vec::with_capacity(found.meta.size.min(limit as u64) as usize);
            let mut chunks = found.into_stream();
            while bytes.len() < limit
                && let Some(chunk) = chunks.try_next().await?
            {
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        });
        match read {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other
                .map(Some)
                .map_err(|error| self.failed("read", name, &error)),
        }
    }

    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        let path = self.path(name);
        let put = self
            .client
            .put_opts(&path, bytes.to_vec().into(), PutMode::Create.into());
        match self.runtime.block_on(put) {
            Err(
                object_store::Error::AlreadyExists { .. }
                | object_store::Error::Precondition { .. },
            ) => Ok(false),
            other => other
                .map(|_| true)
                .map_err(|error| self.failed("write", name, &error)),
        }
    }

    fn list(&self, folder: &str, after: &str, found: &mut dyn FnMut(&str, u64)) -> Result<()> {
        let (path, after) = (self.path(folder), self.path(after));
        let listed = self.runtime.block_on(async {
            let mut objects = self.client.list_with_offset(Some(&path), &after);
            while let Some(object) = objects.try_next().await? {
                let name = object.location.as_ref().strip_prefix(path.as_ref());
                found(
                    &format!("{folder}{}", name.unwrap_or_default()),
                    object.size,
                );
            }
            Ok(())
        });
        listed.map_err(|error| self.failed("list", folder, &error))
    }

    fn remove(&self, names: &[String]) -> Result<()> {
        let paths: Vec<_> = names.iter().map(|name| Ok(self.path(name))).collect();
        let outcomes: Vec<_> = (self.runtime).block_on(async {
            self.client
                .delete_stream(stream::iter(paths).boxed())
                .collect()
                .await
        });
        let mut failures = outcomes.into_iter().filter_map(|outcome| outcome.err());
        let failure = failures.find(|error| !matches!(error, object_store::Error::NotFound { .. }));
        failure.map_or(Ok(()), |error| {
            Err(self.failed("remove objects from", "", &error))
        })
    }
}
