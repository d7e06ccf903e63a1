//! Power cuts on a real file system: ext4 on a loop device, shut down without writing its log.
//!
//! This keeps unsynced direct overwrites, which a real disk need not. The simulated disk covers
//! those.

use std::fs::{self, File};
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::common::mounts::run;
use crate::common::{Client, Me, Scratch, can_run, is_root, scale, wait_until};
use crate::rig::{EVERYTHING, Rig};

/// `MILLPOND_REAL_POWER_CUTS` says how many.
#[test]
fn nothing_acknowledged_is_lost_in_a_power_cut() {
    let tools: [&[&str]; 4] = [
        &["xfs_io", "-V"],
        &["mkfs.ext4", "-V"],
        &["losetup", "--find"],
        &["unshare", "--mount", "true"],
    ];
    if !is_root() || !tools.into_iter().all(can_run) {
        return;
    }
    let cuts = scale("MILLPOND_REAL_POWER_CUTS", 2);
    let scratch = Scratch::new();
    // The mounts, and with them the loop device, go when this process does.
    let launch = Client::launch(scratch.path(), cut_the_power).arg(cuts);
    let mut client = launch.under(["unshare", "--mount"]).start();
    (0..cuts).for_each(|_| client.expect("it holds"));
    client.finish();
}

fn cut_the_power(me: &Me) {
    me.mount("/dev/shm", "256M");
    let (image, disk) = (me.dir().join("image"), me.dir().join("disk"));
    File::create(&image).unwrap().set_len(256 << 20).unwrap();
    fs::create_dir(&disk).unwrap();
    run(Command::new("mkfs.ext4")
        .args(["-q", "-b", "4096"])
        .arg(&image));
    let mount = || {
        run(Command::new("mount")
            .args(["-o", "loop"])
            .args([&image, &disk]))
    };
    mount();

    let mut rigs = ["buffered", "direct"].map(|io| {
        Rig::at(
            disk.join(io),
            Scratch::under(me.dir()),
            &format!("io={io} wal_io={io}"),
        )
    });
    let mut random = fastrand::Rng::with_seed(5);
    for cut in 0..me.arg::<usize>(0) {
        let rig = &mut rigs[cut % 2];
        rig.work(EVERYTHING);
        (0..20).for_each(|_| rig.begin_all(EVERYTHING));
        thread::sleep(Duration::from_millis(random.u64(0..300)));
        // ext4 can report success for a buffered sync that the shutdown interrupts. Without power,
        // nobody would be left to hear that. The roles go on writing.
        rig.stop_agents();
        run(Command::new("xfs_io")
            .args(["-x", "-c", "shutdown"])
            .arg(&disk));
        rig.crash();
        // A role that was being started has the directory open, and finds nothing to join.
        wait_until("the disk is unmounted", || {
            let mut umount = Command::new("umount");
            umount.arg(&disk).output().unwrap().status.success()
        });
        // Memory is lost too. The disk may come back as another device, and never find its segments.
        for segment in fs::read_dir("/dev/shm").unwrap() {
            fs::remove_file(segment.unwrap().path()).unwrap();
        }
        mount();
        rig.assert_holds();
        rig.crash();
        me.say("it holds");
    }
}
