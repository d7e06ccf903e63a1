//! What an archive needs of the storage that it is in.

use crate::Result;

/// A place for named objects, such as a prefix in S3.
///
/// A name is a folder, a slash, and some ASCII letters, digits and dashes. An object appears whole
/// and durably or not at all, and every later call sees it. A failure that may pass must be
/// [retryable](crate::Error::is_retryable), and is tried again after a pause.
///
/// Errors and the URL are shown to users, so neither may hold a secret.
pub trait Bucket: Send + Sync + 'static {
    /// Tells this place from others. It is the name of the replicator's [hold](crate::LogHold).
    fn url(&self) -> &str;

    /// The object's bytes, if it exists. One of more than `limit` bytes may be cut short.
    fn get(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>>;

    /// Stores an object unless the name is taken, and says whether it did. Of several who race for
    /// a name, one alone may succeed.
    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool>;

    /// Shows `found` the name and size of each object in `folder` whose name sorts after `after`,
    /// in any order. There can be millions.
    fn list(&self, folder: &str, after: &str, found: &mut dyn FnMut(&str, u64)) -> Result<()>;

    /// Removes those of these objects that exist.
    fn remove(&self, names: &[String]) -> Result<()>;
}
