//! A real S3 server, on loopback alone.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::common::program::{MILLPOND, Run};
use crate::common::{Scratch, can_run, wait_until};

pub const KEY_ID: &str = "AKIDOFTHETESTS";
pub const SECRET: &str = "the-secret-of-the-tests";

/// The ports are free only until a server takes them, and a server is heavy.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// `millpond`, with none of the keys and proxies of whoever runs the tests. Even if it should look
/// for a machine's identity, it would ask `endpoint`.
pub fn without_keys(scratch: &Scratch, endpoint: &str, words: &str) -> Run {
    let mut run = scratch.run(MILLPOND, words);
    run.command.env_clear();
    let variables = [
        "AWS_ENDPOINT",
        "AWS_METADATA_ENDPOINT",
        "AZURE_STORAGE_ENDPOINT",
        "AZURE_MSI_ENDPOINT",
    ];
    variables
        .into_iter()
        .fold(run, |run, variable| run.env(variable, endpoint))
}

pub fn with_keys(scratch: &Scratch, endpoint: &str, words: &str) -> Run {
    without_keys(scratch, endpoint, words)
        .env("AWS_ACCESS_KEY_ID", KEY_ID)
        .env("AWS_SECRET_ACCESS_KEY", SECRET)
}

pub struct Seaweed {
    server: Option<Child>,
    /// For HTTP and gRPC, of the master, the volume server, the filer and S3.
    ports: [u16; 8],
    scratch: Scratch,
    _turn: MutexGuard<'static, ()>,
}

impl Seaweed {
    /// A server with the bucket `tests`, or nothing if the test must be skipped.
    pub fn new() -> Option<Seaweed> {
        if !can_run(&["weed", "version"]) || !can_run(&["curl", "--version"]) {
            return None;
        }
        let turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        // Below those that the kernel gives to connections, so that they stay free through a restart.
        let mut free = (fastrand::u16(10_000..30_000)..)
            .filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        let ports = std::array::from_fn(|_| free.next().unwrap());
        let mut seaweed = Seaweed {
            server: None,
            ports,
            scratch: Scratch::new(),
            _turn: turn,
        };
        let identity = serde_json::json!({
            "name": "tests",
            "credentials": [{ "accessKey": KEY_ID, "secretKey": SECRET }],
            "actions": ["Admin", "Read", "Write", "List"],
        });
        let config = serde_json::json!({ "identities": [identity] }).to_string();
        std::fs::write(seaweed.scratch.path().join("s3.json"), config).unwrap();
        seaweed.start();
        Some(seaweed)
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[6])
    }

    pub fn start(&mut self) {
        let mut command = Command::new("weed");
        command.args(
            "server -s3 -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false".split(' '),
        );
        command.args("-s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock -filer.localSocket=filer.sock".split(' '));
        command.args("-master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=100 -volume.preStopSeconds=0".split(' '));
        let servers = ["master", "volume", "filer", "s3"]
            .into_iter()
            .zip(self.ports.chunks(2));
        for (server, ports) in servers {
            command.args([
                format!("-{server}.port={}", ports[0]),
                format!("-{server}.port.grpc={}", ports[1]),
            ]);
        }
        let log = std::fs::File::create(self.scratch.path().join("log")).unwrap();
        command
            .current_dir(self.scratch.path())
            .env("HOME", self.scratch.path());
        self.server = Some(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(log)
                .spawn()
                .unwrap(),
        );
        wait_until("SeaweedFS takes objects", || {
            self.put("");
            self.put("/ready")
        });
    }

    fn put(&self, path: &str) -> bool {
        let words = format!(
            "-sf -m 5 --noproxy * -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -u {KEY_ID}:{SECRET} {}/tests{path}",
            self.endpoint()
        );
        let body = if path.is_empty() { "" } else { "-d ready" };
        self.scratch
            .run("curl", &words)
            .words(body)
            .words("-H x-amz-content-sha256:UNSIGNED-PAYLOAD")
            .output()
            .status
            .success()
    }

    /// Kills it. What it has acknowledged is in the kernel's hands.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
        // Each of its servers leaves one of these.
        for port in self.ports {
            for server in ["master", "volume", "filer", "s3"] {
                let _ = std::fs::remove_file(format!("/tmp/seaweedfs-{server}-grpc-{port}.sock"));
            }
        }
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        self.stop();
    }
}
