//! How far replication is behind, for `status`, `top` and `stats`.

use millpond::__private::printable;
use millpond::{FollowerStatus, HoldStatus, Status};
use serde_json::{Value, json};

use crate::cli::format::human_time;
use crate::common::sizes::human_bytes;

/// A line for each hold, and for a follower.
pub fn lines(status: &Status) -> Vec<String> {
    let absence = |is_active| if is_active { "" } else { ", not running" };
    let hold = |hold: &HoldStatus| {
        let lag = match hold.lag_bytes {
            0 => "up to date".to_owned(),
            bytes => format!("{} and {} behind", human_time(hold.lag), human_bytes(bytes)),
        };
        let broken = if hold.is_broken {
            ", past the WAL that is kept"
        } else {
            ""
        };
        format!(
            "replication to {}: {lag}{broken}{}",
            printable(&hold.name),
            absence(hold.is_active)
        )
    };
    let follower = |it: &FollowerStatus| {
        let lag = match it.lsn.get() {
            0 => "no data yet".to_owned(),
            lsn => format!("{} behind, at LSN {lsn}", human_time(it.lag)),
        };
        format!(
            "follower of {}: {lag}{}",
            printable(&it.source),
            absence(it.is_active)
        )
    };
    status
        .holds
        .iter()
        .map(hold)
        .chain(status.follower.iter().map(follower))
        .collect()
}

/// Adds the keys `holds` and `follower` to an object.
pub fn with_json(mut object: Value, status: &Status) -> Value {
    object["holds"] = Value::from_iter(status.holds.iter().map(|hold| {
        json!({
            "name": hold.name,
            "lsn": hold.lsn.get(),
            "lag_bytes": hold.lag_bytes,
            "lag_seconds": hold.lag.as_secs_f64(),
            "active": hold.is_active,
            "broken": hold.is_broken,
        })
    }));
    object["follower"] = json!(status.follower.as_ref().map(|it| {
        json!({
            "source": it.source,
            "lsn": it.lsn.get(),
            "lag_seconds": it.lag.as_secs_f64(),
            "active": it.is_active,
        })
    }));
    object
}
