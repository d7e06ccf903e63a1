//! The text formats of `kv load` and `kv scan`. What one of them cannot hold, or could mean in two
//! ways, is an error and never a guess.

mod csv;
mod dump;
mod escapes;
#[cfg(test)]
mod fuzz;
mod jsonl;
mod read;
mod recognize;
mod table;
mod tabs;
mod write;

pub use escapes::escaped;
pub use read::{Entries, Reading};
pub use write::{Writer, Writing};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum TextFormat {
    /// key<TAB>value, with the escapes \\, \t, \n, \r, \0 and \xHH; holds any bytes
    Escaped,
    /// key<TAB>value, with no escapes and no quotes
    Tsv,
    /// key,value, with quotes as in spreadsheets
    Csv,
    /// {"key": ..., "value": ...} on each line; holds any bytes
    Jsonl,
    /// The text of mdb_dump and db_dump; holds any bytes
    Dump,
}

impl TextFormat {
    fn check_header(self, header: bool) -> anyhow::Result<()> {
        anyhow::ensure!(
            !(header && matches!(self, TextFormat::Jsonl | TextFormat::Dump)),
            "this format has no row of column names; leave out --header"
        );
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

fn is_blank(text: &[u8]) -> bool {
    text.iter().all(|byte| matches!(byte, b' ' | b'\t'))
}
