//! From a URL and the environment to a connection.

use std::fs::DirEntry;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, RetryConfig};
use url::Url;

use super::bucket::Storage;
use super::secrets::Secrets;

/// Without keys, a client asks the cloud's metadata service, which elsewhere only times out.
const INSTANCE_VARIABLE: &str = "MILLPOND_INSTANCE_CREDENTIALS";
/// The environment goes over these. Plain HTTP is used only where an endpoint asks for it.
const DEFAULTS: [(&str, &str); 2] = [("allow_http", "true"), ("timeout", "120s")];
const UPLOAD_TIME_MAX: Duration = Duration::from_secs(600);

/// What a command does with an archive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

/// Whether the argument is meant as a URL, and not as a path.
pub fn is_url(argument: &Path) -> bool {
    let scheme = argument.to_str().and_then(|text| text.split_once("://"));
    scheme.is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric()))
}

/// No message quotes a URL that has not passed, since it may hold a secret.
fn parse(text: &str) -> Result<Url> {
    const FORMS: &str =
        "write file:///PATH, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH";
    let url = Url::parse(text).map_err(|cause| anyhow!("that is no URL ({cause}); {FORMS}"))?;
    ensure!(
        url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none(),
        "a URL takes no user, password, query or fragment; keys and endpoints go in the environment, and a ? or # in a path is written %3F or %23"
    );
    match (url.scheme(), url.host_str()) {
        ("file", None) | ("s3" | "gs" | "az", Some(_)) if url.port().is_none() => Ok(url),
        _ => bail!("millpond cannot use a URL of that form; {FORMS}"),
    }
}

/// The one spelling of a URL.
pub fn name(text: &str) -> Result<String> {
    Ok(parse(text)?.as_str().trim_end_matches('/').to_owned())
}

/// The variables of a service that are set, unless none of those that give credentials is.
fn variables(
    prefixes: &[&str],
    credentials: &[&str],
    usual: &str,
) -> Result<Vec<(String, String)>> {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let is_ours = |(name, value): &(String, String)| {
        !value.is_empty() && prefixes.iter().any(|it| name.starts_with(it))
    };
    let variables: Vec<_> = all.filter(is_ours).collect();
    let gives_credentials = |(name, value): &(String, String)| {
        let is_off = ["false", "0", "off", "no", "n"].contains(&value.to_lowercase().as_str());
        !is_off && credentials.iter().any(|it| name.ends_with(it))
    };
    ensure!(
        variables.iter().any(gives_credentials)
            || std::env::var_os(INSTANCE_VARIABLE).is_some_and(|it| it == "1"),
        "there are no keys for the storage; set {usual}, or {INSTANCE_VARIABLE}=1 to use this machine's own identity in its cloud"
    );
    Ok(variables)
}

/// Builds a service's client. The three builders have the same methods, but no trait in common.
macro_rules! client {
    ($builder:ty, $url:expr, $variables:expr) => {{
        let secrets = Secrets::among(&$variables);
        let given = $variables
            .iter()
            .map(|(name, value)| (name.to_lowercase(), value.as_str()));
        let defaults = DEFAULTS
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value));
        // The library tries again by itself.
        let retry = RetryConfig {
            max_retries: 0,
            ..RetryConfig::default()
        };
        let builder = <$builder>::new().with_url($url.as_str()).with_retry(retry);
        let builder = defaults
            .chain(given)
            .fold(builder, |builder, (name, value)| match name.parse() {
                Ok(key) => builder.with_config(key, value),
                Err(_) => builder,
            });
        let client = builder.build().map_err(|cause| {
            anyhow!(
                "cannot use {}: {}; check the environment",
                $url,
                secrets.hide(&cause.to_string())
            )
        })?;
        (Box::new(client) as Box<dyn ObjectStore>, secrets)
    }};
}

pub fn connect(text: &str, purpose: Use) -> Result<Storage> {
    let (url, name) = (parse(text)?, name(text)?);
    #[allow(
        deprecated,
        reason = "it lacks only post-quantum key exchange, and builds far faster"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let (client, secrets) = match url.scheme() {
        "s3" => {
            let credentials = [
                "ACCESS_KEY_ID",
                "WEB_IDENTITY_TOKEN_FILE",
                "_RELATIVE_URI",
                "_FULL_URI",
                "SKIP_SIGNATURE",
            ];
            let variables = variables(
                &["AWS_"],
                &credentials,
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            )?;
            check_fit_for_headers(&variables)?;
            client!(AmazonS3Builder, url, variables)
        }
        "gs" => {
            let credentials = [
                "_ACCOUNT",
                "_ACCOUNT_PATH",
                "_ACCOUNT_KEY",
                "_CREDENTIALS",
                "_TOKEN",
                "SKIP_SIGNATURE",
            ];
            let variables = variables(
                &["GOOGLE_", "SERVICE_ACCOUNT"],
                &credentials,
                "GOOGLE_APPLICATION_CREDENTIALS",
            )?;
            client!(GoogleCloudStorageBuilder, url, variables)
        }
        "az" => {
            let credentials = [
                "_KEY",
                "_TOKEN",
                "_SECRET",
                "_TOKEN_FILE",
                "_CLI",
                "_EMULATOR",
                "SKIP_SIGNATURE",
            ];
            let usual = "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY";
            let variables = variables(&["AZURE_"], &credentials, usual)?;
            check_fit_for_headers(&variables)?;
            client!(MicrosoftAzureBuilder, url, variables)
        }
        _ => (local(&url, purpose)?, Secrets::default()),
    };
    let prefix =
        object_store::path::Path::from_url_path(if url.has_host() { url.path() } else { "" });
    Storage::new(
        name,
        client,
        prefix.with_context(|| format!("cannot use {url}"))?,
        secrets,
    )
}

/// The client would panic over such a value.
fn check_fit_for_headers(variables: &[(String, String)]) -> Result<()> {
    for (name, value) in variables {
        ensure!(
            !value.contains(char::is_control),
            "{name} holds a line ending or another control character; set it again without"
        );
        // Others with that word are switches, such as the AWS_STS_REGIONAL_ENDPOINTS that EKS sets.
        let is_endpoint = name.starts_with("AWS_ENDPOINT_URL")
            || (name.ends_with("_ENDPOINT") && !name.contains("_USE_"));
        ensure!(
            !is_endpoint
                || Url::parse(value)
                    .is_ok_and(|it| it.scheme().starts_with("http") && it.password().is_none())
                    && !value.contains(' '),
            "{name} is no endpoint; write it as http://HOST:PORT or https://HOST"
        );
    }
    Ok(())
}

fn local(url: &Url, purpose: Use) -> Result<Box<dyn ObjectStore>> {
    let path = url
        .to_file_path()
        .map_err(|()| anyhow!("{url} names no path; write file:///PATH"))?;
    if purpose == Use::Write && !path.exists() {
        // As a dump is, the archive is its owner's alone.
        let made = std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path);
        let synced = made.and_then(|()| Ok(nix::unistd::syncfs(std::fs::File::open(&path)?)?));
        synced.map_err(|cause| {
            millpond::Error::io(format_args!("create {}", path.display()), cause)
        })?;
    }
    ensure!(
        path.is_dir(),
        "{url} is no directory, and so no archive; check the URL, or run `millpond replicate` first"
    );
    if purpose == Use::Write {
        remove_abandoned_uploads(&path);
    }
    Ok(Box::new(
        LocalFileSystem::new_with_prefix(path)?.with_fsync(true),
    ))
}

/// A killed upload leaves a file `NAME#N`, which `object_store` neither lists nor removes. One that
/// stays only takes space. A recent one may be another writer's.
fn remove_abandoned_uploads(archive: &Path) {
    let is_abandoned = |entry: &DirEntry| {
        let name = entry.file_name();
        let (object, attempt) = name.to_str()?.split_once('#')?;
        let age = entry.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        let is_ours =
            object.len() >= 16 && object.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        Some(is_ours && attempt.parse::<u32>().is_ok() && age > UPLOAD_TIME_MAX)
    };
    let folders = ["base", "base-pages", "log", "log-pages"].map(|name| archive.join(name));
    for entry in folders
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten()
    {
        if is_abandoned(&entry) == Some(true) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
