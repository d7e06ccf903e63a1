//! Client processes: the test binary run again, to call one function instead of its tests.
//!
//! ```text
//! let mut client = Client::start(scratch.store(), |me| {
//!     let store = Store::open(me.dir()).unwrap();
//!     me.say("open");
//!     me.park();
//! });
//! client.expect("open");
//! client.kill();
//! ```
//!
//! The closure captures nothing: pass values with [`Launch::arg`].

use std::ffi::{OsStr, OsString};
use std::fmt::{Debug, Display};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::str::FromStr;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::{env, mem, panic, thread};

use super::{PATIENCE, Signal, signal, wait_for};

/// The distance from `become_client` to the function to call, which is the same in every process
/// of one executable.
const ENTRY: &str = "MILLPOND_TEST_ENTRY";
const DIR: &str = "MILLPOND_TEST_DIR";
const ARG: &str = "MILLPOND_TEST_ARG";

/// A client process's view of itself, and its line to the test.
#[derive(Debug)]
pub struct Me {
    dir: PathBuf,
}

impl Me {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn arg<T: FromStr<Err: Debug>>(&self, index: usize) -> T {
        env::var(format!("{ARG}{index}")).unwrap().parse().unwrap()
    }

    /// Sends the test one line, in one write, so that a kill cannot cut it.
    pub fn say(&self, line: impl Display) {
        let line = format!("{line}\n");
        if io::stdout().write_all(line.as_bytes()).is_err() {
            process::exit(1);
        }
    }

    /// Waits for a line from the test. `None` once it has called `finish` or gone.
    pub fn hear(&self) -> Option<String> {
        io::stdin().lines().next()?.ok()
    }

    /// Waits until the test calls `finish`, or kills this process.
    pub fn park(&self) {
        while self.hear().is_some() {}
    }
}

/// A client that is not started yet.
#[derive(Clone, Debug)]
pub struct Launch {
    wrapper: Vec<OsString>,
    environment: Vec<(String, OsString)>,
    args: usize,
}

impl Launch {
    /// Adds a value for [`Me::arg`].
    pub fn arg(mut self, value: impl Display) -> Launch {
        let variable = format!("{ARG}{}", self.args);
        self.args += 1;
        self.env(&variable, value.to_string())
    }

    pub fn env(mut self, variable: &str, value: impl AsRef<OsStr>) -> Launch {
        self.environment.push((variable.into(), (&value).into()));
        self
    }

    /// Runs the client under a program such as `strace` or `unshare`.
    pub fn under(mut self, wrapper: impl IntoIterator<Item: Into<OsString>>) -> Launch {
        self.wrapper.extend(wrapper.into_iter().map(Into::into));
        self
    }

    pub fn start(&self) -> Client {
        let mut words = self.wrapper.clone();
        words.push(env::current_exe().unwrap().into());
        let mut child = Command::new(&words[0])
            .args(&words[1..])
            .envs(self.environment.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut said = output.lines().map_while(Result::ok);
            said.try_for_each(|line| sender.send(line))
        });
        Client { child, lines }
    }
}

/// A running client process. Dropping it kills it.
#[derive(Debug)]
pub struct Client {
    child: Child,
    lines: Receiver<String>,
}

impl Client {
    /// Starts a process that calls `entry`, then exits with 0, or with 101 if it panicked.
    pub fn start(dir: impl AsRef<Path>, entry: fn(&Me)) -> Client {
        Client::launch(dir, entry).start()
    }

    /// Like `start`, with arguments, variables or a wrapper still to be given.
    pub fn launch(dir: impl AsRef<Path>, entry: fn(&Me)) -> Launch {
        let distance = (entry as usize).wrapping_sub(anchor());
        let launch = Launch {
            wrapper: Vec::new(),
            environment: Vec::new(),
            args: 0,
        };
        launch
            .env(ENTRY, distance.to_string())
            .env(DIR, dir.as_ref())
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line that it says, or `None` if it ended without another.
    #[track_caller]
    pub fn try_hear(&self) -> Option<String> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("client {} hangs", self.pid()),
        }
    }

    #[track_caller]
    pub fn hear(&self) -> String {
        self.try_hear().expect("the client ended without a word")
    }

    #[track_caller]
    pub fn expect(&self, line: &str) {
        assert_eq!(self.hear(), line);
    }

    /// The lines that have arrived, without waiting.
    pub fn heard(&self) -> Vec<String> {
        self.lines.try_iter().collect()
    }

    /// Sends it a line. A dead client misses it.
    pub fn tell(&mut self, line: impl Display) {
        let input = self.child.stdin.as_mut().unwrap();
        let _ = input.write_all(format!("{line}\n").as_bytes());
    }

    pub fn signal(&mut self, blow: Signal) {
        if self.ended().is_none() {
            signal(self.pid(), blow);
        }
    }

    /// Sends SIGKILL and waits for the death. What it said can still be heard.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Closes its input, which ends `park`, and waits for it to end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.child.stdin = None;
        wait_for("the client ends", || self.ended())
    }

    /// Like `wait`, and it must succeed.
    #[track_caller]
    pub fn finish(&mut self) {
        let status = self.wait();
        assert!(status.success(), "the client ended with {status}");
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.kill();
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = become_client;

fn anchor() -> usize {
    BEFORE_MAIN as usize
}

extern "C" fn become_client() {
    let Ok(distance) = env::var(ENTRY) else {
        return;
    };
    // SAFETY: before `main` there is no other thread to read the environment.
    unsafe { env::remove_var(ENTRY) };
    let address = anchor().wrapping_add(distance.parse().unwrap());
    // SAFETY: `Client::launch` measured the distance to a `fn(&Me)` in this same executable.
    let entry = unsafe { mem::transmute::<usize, fn(&Me)>(address) };
    let dir = env::var_os(DIR).unwrap().into();
    let outcome = panic::catch_unwind(|| entry(&Me { dir }));
    process::exit(if outcome.is_ok() { 0 } else { 101 });
}
