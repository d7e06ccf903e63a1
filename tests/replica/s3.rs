//! The commands against S3: a real server, and stand-ins on loopback that answer badly.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::common::Scratch;
use crate::common::pond::{numbered, put};
use crate::seaweed::{KEY_ID, SECRET, Seaweed, with_keys, without_keys};
use crate::support::{Site, contents, take_contents};

#[test]
fn a_real_server_keeps_an_archive_of_more_objects_than_one_listing_has() {
    let Some(seaweed) = Seaweed::new() else {
        return;
    };
    let (site, endpoint) = (Site::new(), seaweed.endpoint());
    let run = |words: &str| {
        with_keys(
            &site.scratch,
            &endpoint,
            &words.replace("URL", "s3://tests/a/shop"),
        )
    };
    let (relation, backend) = (
        numbered(&site.primary, "r", 3),
        site.primary.backend().unwrap(),
    );
    run("replicate store URL --once").ok();
    let replicator = run("replicate store URL --interval 1ms").spawn();
    for number in 0..1010 {
        let lsn = put(&backend, relation.block(0), number).unwrap();
        backend.flush(lsn).unwrap();
        crate::common::wait_until("it has been shipped", || {
            millpond::status(site.path("store")).unwrap().holds[0].lsn >= lsn
        });
    }
    replicator.signal(crate::common::Signal::SIGTERM);
    replicator.ends(0, &[]);
    assert!(run("archive check URL").json()["objects"].as_u64().unwrap() > 1010);
    for words in ["restore URL copy", "follow URL copy --once"] {
        run(words).ok();
        assert_eq!(take_contents(&site.path("copy")), contents(&site.primary));
    }

    site.open("stranger");
    run("replicate stranger URL --once").fails(&["another store"]);
    run("restore s3://tests/a/sho copy").fails(&["no base"]);
    run("replicate store s3://absent/shop --once")
        .env("AWS_SECRET_ACCESS_KEY", "wrong-secret")
        .fails(&["403", "check the keys"]);
    run("archive list s3://absent/shop").fails(&["s3://absent/shop"]);
    for (variable, value) in [
        ("AWS_ACCESS_KEY_ID", "AKIDWRONG"),
        ("AWS_SECRET_ACCESS_KEY", "wrong-secret"),
    ] {
        for words in [
            "replicate store URL",
            "follow URL copy",
            "restore URL copy",
            "archive list URL",
        ] {
            let message = run(words)
                .env(variable, value)
                .refuses(1, &["403", "check the keys"]);
            assert!(
                [value, KEY_ID, SECRET]
                    .iter()
                    .all(|secret| !message.contains(secret)),
                "{message}"
            );
        }
    }
}

/// A server that answers each request with the next status, and quotes the request in the body.
fn echo_server(statuses: &'static [u16]) -> (String, std::thread::JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let serve = move || {
        for status in statuses {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let body = format!("<Error><Code>Refused</Code>{request} {SECRET}</Error>");
            write!(
                stream,
                "HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
        }
    };
    (endpoint, std::thread::spawn(serve))
}

#[test]
fn what_may_pass_is_tried_again_and_no_answer_gives_a_secret_away() {
    let scratch = Scratch::new();
    let (endpoint, server) = echo_server(&[503, 500, 429, 403, 200, 503, 500, 403]);
    let s3 = || {
        with_keys(&scratch, &endpoint, "archive list s3://tests/shop")
            .env("AWS_SESSION_TOKEN", "token-of-the-tests")
    };
    let azure = without_keys(&scratch, &endpoint, "archive list az://tests/shop")
        .env("AZURE_STORAGE_ACCOUNT_NAME", "account")
        .env("AZURE_STORAGE_SAS_KEY", "sv=1&sig=signature-of-the-tests");
    let said = [
        s3().refuses(1, &["403"]),
        s3().refuses(1, &[]),
        azure.refuses(1, &["403"]),
    ]
    .concat();
    server.join().unwrap();
    assert!(said.contains("trying again"), "{said}");
    assert!(
        !said.contains("of-the-tests") && !said.contains(KEY_ID),
        "{said}"
    );
}

#[test]
fn an_unreachable_server_and_bad_keys_or_urls_get_a_clear_error() {
    let scratch = Scratch::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    without_keys(&scratch, &endpoint, "restore s3://tests/shop copy")
        .fails(&["no keys", "AWS_ACCESS_KEY_ID"]);
    without_keys(&scratch, &endpoint, "follow az://tests/shop copy")
        .fails(&["no keys", "AZURE_STORAGE_ACCOUNT_KEY"]);
    let run = |words| with_keys(&scratch, &endpoint, words);
    run("archive list s3://tests/shop")
        .env("AWS_ACCESS_KEY_ID", "pasted\r")
        .fails(&["AWS_ACCESS_KEY_ID", "line ending"]);
    run("archive list s3://tests/shop")
        .env("AWS_ENDPOINT", "127.0.0.1:9")
        .fails(&["AWS_ENDPOINT", "http://"]);
    for url in [
        "s3://id:hunter2@tests/shop",
        "s3://tests/shop?key=hunter2",
        "s3://id:hunter2/x@tests",
        "ftp://hunter2/shop",
    ] {
        let message = run("archive list").arg(url).refuses(1, &["URL"]);
        assert!(!message.contains("hunter2"), "{message}");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "one of those sent a request");

    // A server of ours that hangs up on everyone.
    listener.set_nonblocking(false).unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    run("restore s3://tests/shop copy")
        .env("AWS_STS_REGIONAL_ENDPOINTS", "regional")
        .env("AWS_USE_DUALSTACK_ENDPOINT", "false")
        .refuses(1, &["unreachable", "check the endpoint"]);
    assert!(!scratch.path().join("copy").exists());
}
