//! Rings and read streams.

use millpond::{Backend, ErrorKind, Relation, RingKind};

use crate::common::pond::*;

const POOL_PAGES: u64 = 512;
const BIG: u64 = POOL_PAGES * 10;

fn bulk_load(backend: &Backend, big: &Relation) {
    let ring = backend.ring(RingKind::BulkWrite);
    for number in 1..=BIG {
        let change = ring.change().unwrap();
        let mut page = change.next_page(big).unwrap();
        page.write(0, &number.to_le_bytes()).unwrap();
        change.commit().unwrap();
    }
}

fn scan(backend: &Backend, big: &Relation) {
    let ring = backend.ring(RingKind::BulkRead);
    let pages = ring.stream(big.blocks(0..BIG));
    assert!(pages.map(|page| number_in(&page.unwrap())).eq(1..=BIG));
}

fn vacuum(backend: &Backend, big: &Relation) {
    let ring = backend.ring(RingKind::Vacuum);
    for page in ring.stream(big.blocks(0..BIG)) {
        let block = page.unwrap().block();
        let change = ring.change().unwrap();
        change.page(block).unwrap().write(8, &[1]).unwrap();
        change.commit().unwrap();
    }
}

#[test]
fn a_pass_over_ten_times_the_pool_leaves_the_hot_set_resident() {
    let pond = Pond::new("pool_size=4M");
    let (hot, big) = (numbered(&pond, "hot", 256), pond.relation("big").unwrap());
    let backend = pond.backend().unwrap();
    for (pass, index) in [bulk_load, scan, vacuum, scan].into_iter().zip(0..) {
        numbers(&pond, &hot);
        pass(&backend, &big);
        let residency = pond.residency().unwrap();
        let resident = residency.iter().find(|it| it.relation == "hot").unwrap();
        assert!(
            resident.pages >= 256 * 95 / 100,
            "pass {index}: {resident:?}"
        );
    }
    drop(backend);
    assert_sound(&pond);
}

#[test]
fn a_stream_gives_any_sequence_of_blocks_in_its_order() {
    for engine in ["auto", "threads", "sync"] {
        let pond = Pond::new(&format!("io_engine={engine}"));
        let relations = ["a", "b"].map(|name| numbered(&pond, name, 300));
        let mut random = fastrand::Rng::with_seed(4);
        let mut blocks = Vec::new();
        for _ in 0..60 {
            let (start, step) = (random.u64(0..260), random.usize(1..4));
            let run = relations[random.usize(0..2)].blocks(start..start + random.u64(0..40));
            blocks.extend(run.step_by(step));
        }
        let backend = pond.backend().unwrap();
        let pages = backend.stream(blocks.clone()).map(Result::unwrap);
        let found = pages.map(|page| (page.block(), number_in(&page)));
        let expected = blocks.iter().map(|&it| (it, u64::from(it.number()) + 1));
        assert!(found.eq(expected), "{engine}");
    }
}

#[test]
fn a_cold_scan_combines_its_reads() {
    let pond = Pond::new("pool_size=16M warm_start=off");
    numbered(&pond, "r", 2000);
    let pond = pond.restart();
    let (backend, relation) = (pond.backend().unwrap(), pond.relation("r").unwrap());
    assert_eq!(
        backend.stream(relation.blocks(0..2000)).flatten().count(),
        2000
    );
    assert!(io_total(&pond, |io| io.reads) <= 2000 / 16);
}

#[test]
fn a_stream_sees_changes_and_a_truncation_made_after_it_read_ahead() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 400);
    let (reader, writer) = (pond.backend().unwrap(), pond.backend().unwrap());
    let mut stream = reader.stream(relation.blocks(0..400));
    assert_eq!(stream.by_ref().take(100).flatten().count(), 100);

    put(&writer, relation.block(100), 7).unwrap();
    pond.truncate(&relation, 101).unwrap();
    assert_eq!(number_in(&stream.next().unwrap().unwrap()), 7);
    refused(stream.next().unwrap(), ErrorKind::PastEnd);
    drop(stream);
    assert_sound(&pond);
}
