//! Every workload runs, and does the work that its figures claim. No test here judges a speed.

use serde_json::Value;

use crate::common::Scratch;
use crate::common::program::{BENCH, Running};
use crate::support::{entries, interrupt, number};

const SMALL: &str = "--data 4M --pool 16M --clients 2 --duration 0.1 --warmup 0 --tables 20";
const PAGES: f64 = 512.0;

fn start(scratch: &Scratch, flags: &str) -> Running {
    scratch
        .run(BENCH, &format!("run {SMALL} --workload {flags}"))
        .spawn()
}

#[track_caller]
fn run(flags: &str) -> Value {
    let scratch = Scratch::new();
    let result = start(&scratch, flags).json(0);
    for key in [
        "ops_per_s",
        "p50_us",
        "p99_us",
        "p999_us",
        "seconds",
        "options",
        "settings",
    ] {
        assert!(result.get(key).is_some(), "{flags} gave no {key}: {result}");
    }
    assert!(entries(&scratch).is_empty(), "{flags} left files");
    result
}

fn total(result: &Value, key: &str) -> f64 {
    result["roles"]
        .as_array()
        .unwrap()
        .iter()
        .map(|role| number(&role[key]))
        .sum()
}

#[test]
fn read_misses_only_when_the_data_does_not_fit() {
    for flags in ["read", "read --dist zipf --prefetch"] {
        let result = run(flags);
        assert!(
            number(&result["ops_per_s"]) > 0.0 && result["p50_us"].is_null(),
            "{result}"
        );
        assert_eq!(total(&result, "misses"), 0.0, "{result}");
    }
    let result = run("read --pool 1M --io direct");
    assert!(
        total(&result, "misses") > 0.0 && number(&result["p50_us"]) > 0.0,
        "{result}"
    );
}

#[test]
fn writes_log_one_record_each_and_no_images() {
    for flags in [
        "update",
        "tpcb --pool 1M --sync-commit on",
        "update --after-checkpoint",
    ] {
        let result = run(flags);
        let (wal, ops) = (&result["wal"], number(&result["ops"]));
        // The walwriter may add a witness for each of its turns.
        let (extra, turns) = (
            number(&wal["records"]) - ops,
            number(&result["seconds"]) * 20.0,
        );
        assert!(
            ops > 0.0 && (0.0..=turns + 2.0).contains(&extra),
            "{result}"
        );
        assert_eq!(result["checkpoints"], 0, "{result}");
        if flags.starts_with("update") {
            assert_eq!(wal["images"], 0, "{result}");
        } else {
            assert!(number(&wal["syncs"]) >= ops / 2.0, "{result}");
        }
    }
}

#[test]
fn a_rate_is_not_exceeded_and_repeats_report_their_median() {
    let result = run("update --rate 1000 --repeat 3");
    assert!((1.0..=100.0).contains(&number(&result["ops"])), "{result}");
    let mut all: Vec<_> = result["all_ops_per_s"]
        .as_array()
        .unwrap()
        .iter()
        .map(number)
        .collect();
    all.sort_by(f64::total_cmp);
    assert_eq!((all.len(), all[1]), (3, number(&result["ops_per_s"])));
}

#[test]
fn append_and_scan_move_every_page() {
    for (flags, key) in [
        ("append --repeat 2", "pages_written"),
        ("scan --clients 3", "pages_read"),
    ] {
        let result = run(flags);
        assert!(
            number(&result["ops"]) == PAGES && total(&result, key) >= PAGES,
            "{result}"
        );
    }
}

#[test]
fn checkpoint_writes_what_was_dirtied_and_combines_unless_told_not_to() {
    for (flags, pages) in [
        ("--repeat 2", PAGES),
        ("--dirty 0.5", PAGES / 2.0),
        ("--combine off", PAGES),
    ] {
        let result = run(&format!("checkpoint --io direct {flags}"));
        assert_eq!(number(&result["pages_written"]), pages, "{result}");
        assert_eq!(
            number(&result["write_ios"]) == pages,
            flags == "--combine off",
            "{result}"
        );
    }
}

#[test]
fn a_spread_checkpoint_writes_during_its_window() {
    let result = run("spread-checkpoint --duration 1 --rate 500");
    assert!(number(&result["checkpoint_pages"]) > 0.0, "{result}");
    assert!(number(&result["baseline_p99_us"]) > 0.0, "{result}");
}

#[test]
fn a_hot_set_outlasts_each_pass() {
    for pass in ["scan", "load", "vacuum"] {
        let result = run(&format!(
            "hot-set --pass {pass} --pool 4M --data 40M --clients 1"
        ));
        assert_eq!(number(&result["ops"]), 10.0 * PAGES, "{result}");
        assert!(number(&result["hot_resident"]) >= 0.95, "{result}");
    }
}

#[test]
fn a_crash_restarts_nothing() {
    let result = run("crash --repeat 2 --rate 2000");
    assert!(
        result["restarts"] == 0 && result["redo_records"] == 0,
        "{result}"
    );
    assert!(number(&result["longest_stall_ms"]) > 0.0, "{result}");
}

#[test]
fn recovery_replays_what_was_logged() {
    for (flags, records) in [
        ("redo --records 1001 --repeat 2", 1001.0),
        ("drop-recovery --repeat 2", 40.0),
        ("drop-recovery --extend 4", 60.0),
        ("drop-recovery --extend 4 --keep --repeat 2", 40.0),
    ] {
        let result = run(flags);
        assert_eq!(number(&result["redo_records"]), records, "{result}");
        assert!(
            number(&result["seconds"]) <= number(&result["restart_s"]),
            "{result}"
        );
    }
}

#[test]
fn relations_are_copied_dropped_and_truncated() {
    assert_eq!(run("copy --repeat 2")["source_bytes"], 4 << 20);
    for flags in ["drop --repeat 2", "truncate --repeat 2"] {
        let result = run(flags);
        assert!(
            result["ops"] == 20 && result["wal"]["records"] == 20,
            "{result}"
        );
    }
}

#[test]
fn puts_are_logged_under_the_default_wal_limit() {
    for workload in ["kv-insert", "kv-overwrite"] {
        let result = run(&format!("{workload} --keys 2000 --repeat 2"));
        assert_eq!(result["ops"], 2000, "{result}");
        assert!(number(&result["wal_bytes_per_put"]) > 100.0, "{result}");
        assert_ne!(result["settings"]["max_wal_size"], "64G", "{result}");
    }
}

#[test]
fn a_map_is_compacted_beside_a_client() {
    let result = run("kv-compact --keys 50000");
    assert!(
        number(&result["pages"]) * 2.0 < number(&result["pages_before"]),
        "{result}"
    );
}

#[test]
fn a_group_is_joined_and_left_idle() {
    assert!(number(&run("join")["p50_us"]) > 0.0);
    let result = run("idle");
    assert!(
        result["processes"] == 5 && result["cpu_percent"].is_number(),
        "{result}"
    );
    let overhead = number(&result["segment_overhead_bytes"]) / f64::from(1 << 20);
    assert!(overhead <= 0.02 * 16.0 + 32.0, "{result}");
}

#[test]
fn ctrl_c_leaves_nothing() {
    let scratch = Scratch::new();
    let running = start(&scratch, "read --rate 10 --duration 600");
    let output = interrupt(&scratch, running, 2);
    assert!(
        output.status.code() == Some(1) && output.stdout.is_empty(),
        "{output:?}"
    );
}

#[test]
fn bad_input_is_refused() {
    let scratch = Scratch::new();
    for (flags, code, reason) in [
        ("sort", 2, "tpcb"),
        ("read --data 1K", 2, "at least 8K"),
        ("read --pool lots", 2, "--pool"),
        ("read --duration=-1", 2, "expected seconds"),
        ("read --repeat 0", 2, "--repeat"),
        ("checkpoint --dirty 1.5", 2, "at most 1"),
        ("checkpoint --pool 8M", 1, "must exceed the dirty pages"),
        ("read --set backend.buget=0", 1, "backend.budget"),
        ("read --cgroup nowhere", 1, "not a cgroup"),
    ] {
        start(&scratch, flags).refuses(code, &[reason]);
    }
    assert!(entries(&scratch).is_empty());
}
