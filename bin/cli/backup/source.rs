//! The archive that a command reads.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, ValueHint};
use millpond::archive::{Archive, Report};
use millpond::replica::Remote;

use super::streaming::{Jobs, duplicate, watcher};
use crate::cli::format::Format;
use crate::cli::replica;

// `ARCHIVE`, and how to read it.
#[derive(Debug, Args)]
pub struct Source {
    /// A file or directory that `dump` wrote, - for standard input, or a URL that `replicate` writes to
    #[arg(value_hint = ValueHint::AnyPath)]
    archive: PathBuf,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    pub format: Format,
}

impl Source {
    /// The continuous backup that it names, if it is a URL.
    pub fn remote(&self) -> Result<Option<Remote>> {
        let url = self
            .archive
            .to_str()
            .filter(|_| replica::is_url(&self.archive));
        let remote = url
            .map(|url| replica::read::open(url, self.jobs.jobs))
            .transpose()?;
        Ok(remote.map(|remote| remote.progress(watcher())))
    }

    pub fn is_url(&self) -> bool {
        replica::is_url(&self.archive)
    }

    pub fn read(
        &self,
        how: impl FnOnce(Archive<'_>) -> millpond::Result<Report>,
    ) -> Result<Report> {
        let mut archive = if self.archive != Path::new("-") {
            Archive::open(&self.archive)?
        } else if io::stdin().is_terminal() {
            bail!("standard input is a terminal; pipe an archive in, or give its path");
        } else {
            Archive::from_file(duplicate(io::stdin().as_fd())?)?
        };
        if let Some(jobs) = self.jobs.jobs {
            archive = archive.jobs(jobs);
        }
        Ok(how(archive.progress(watcher()))?)
    }
}
