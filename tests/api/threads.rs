//! Which handles can cross threads is part of the API, and a private field could change it.

use millpond::{
    Backend, Block, Builder, Error, Lease, Options, Recorder, Relation, Restore, Snapshot,
    SnapshotLog, Store, kv,
};

const fn sendable<T: Send>() {}
const fn shareable<T: Send + Sync>() {}

const _: () = {
    shareable::<(Store, Relation, Block, Options, Error, kv::Map)>();
    shareable::<(Snapshot, SnapshotLog, Restore)>();
    sendable::<(Backend, Builder, Lease, Recorder, kv::Loader)>();
};
