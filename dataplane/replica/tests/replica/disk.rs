//! A disk that fills up: a real file system of 32 MiB, and a size limit that stands for one.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use syncline_query::{Direction, Row, Version};
use syncline_replica::{Durability, Error, Options, Replica, Volume};

use crate::fixture::{BY_RANK, CHANNEL, Chat, RANK, rows_at, text_row};

const MIB: u64 = 1 << 20;
const DISK_BYTES: u64 = 32 * MIB;

/// Runs the calling test again in a process whose temporary folder is a small tmpfs, which needs
/// user namespaces but no privileges.
fn on_a_small_disk(test: impl FnOnce()) {
    const INSIDE: &str = "SYNCLINE_TEST_ON_SMALL_DISK";
    if std::env::var_os(INSIDE).is_some() {
        assert_eq!(Volume::of(&std::env::temp_dir()).unwrap().total_bytes, DISK_BYTES);
        return test();
    }
    let folder = tempfile::tempdir().unwrap();
    let script = format!(r#"mount -t tmpfs -o size={DISK_BYTES} tmpfs "$TMPDIR" && exec "$@""#);
    let output = Command::new("unshare")
        .args(["--user", "--map-root-user", "--mount", "sh", "-c", &script, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("TMPDIR", folder.path())
        .env(INSIDE, "1")
        .output()
        .expect("this test needs Linux's `unshare`, to mount a small file system");
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success() && out.contains("1 passed"), "{out}{errors}");
}

/// Runs a test on a real disk, and under a limit of the same size.
fn on_both_disks(test: impl Fn(Options)) {
    on_a_small_disk(|| test(Options::default()));
    if Volume::of(&std::env::temp_dir()).unwrap().total_bytes > DISK_BYTES {
        test(Options { max_bytes: DISK_BYTES, ..Options::default() });
    }
}

/// About `mib` MiB of rows, which differ from those of any other round.
fn table_of(mib: u64, round: i64) -> Vec<Row> {
    let text = |id| format!("{id:>250}{round:>250}");
    (0..mib as i64 * 2000).map(|id| text_row(id, round, &text(id))).collect()
}

fn write(chat: &Chat, rows: &[Row]) -> Result<Version, Error> {
    let mut tx = chat.replica.begin()?;
    tx.upsert_all(chat.table.id, rows)?;
    tx.commit(Durability::Synced)
}

/// Tries again after a full disk, as a node does. Also returns how often it had to.
fn insist(chat: &Chat, rows: &[Row]) -> (Version, usize) {
    let attempt = |failures| match write(chat, rows) {
        Err(Error::DiskFull) => None,
        outcome => Some((outcome.unwrap(), failures)),
    };
    (0..5).find_map(attempt).expect("the rows never fitted")
}

/// A replica that keeps a log, with a table of 1 MiB that was rewritten `rounds` times.
fn rewritten(rounds: i64, options: Options) -> Chat {
    let chat = Chat::new(0, options);
    drop(chat.replica.snapshot().unwrap());
    (0..rounds).for_each(|round| _ = write(&chat, &table_of(1, round)).unwrap());
    chat
}

/// Another program takes all the space that is left.
fn fill_the_disk() -> PathBuf {
    let path = std::env::temp_dir().join("filler");
    let mut file = File::options().create(true).append(true).open(&path).unwrap();
    assert_eq!(io::copy(&mut io::repeat(1), &mut file).unwrap_err().kind(), ErrorKind::StorageFull);
    path
}

#[test]
fn history_and_the_log_give_way_before_any_write_fails() {
    on_both_disks(|options| {
        let chat = rewritten(1, options);
        chat.index_channels();
        for round in 1..=30 {
            let before = chat.replica.position();
            let head = write(&chat, &table_of(1, round)).unwrap();
            assert!(rows_at(&chat.replica, head - 1) == table_of(1, round - 1));
            assert!(chat.replica.reader().unwrap().log_after(before).unwrap().is_some());
        }
        assert!(chat.replica.oldest() > 10);
        assert!(chat.replica.has_index(&chat.spec(&[CHANNEL], &BY_RANK)));
    });
}

#[test]
fn trimming_works_on_a_disk_that_something_else_has_filled() {
    on_a_small_disk(|| {
        let chat = rewritten(6, Options::default());
        fill_the_disk();
        let (head, _) = insist(&chat, &table_of(1, 6));
        assert!(rows_at(&chat.replica, head) == table_of(1, 6));
        chat.replica.verify().unwrap();
    });
}

#[test]
fn a_replica_opens_on_a_full_disk_and_frees_it_unasked() {
    on_a_small_disk(|| {
        let Chat { replica, folder, .. } = rewritten(6, Options::default());
        drop(replica);
        fill_the_disk();
        let replica = Replica::open(folder.path(), Options::default()).unwrap().unwrap();
        let deadline = std::time::Instant::now() + std::time::Duration::from_mins(2);
        while Volume::of(folder.path()).unwrap().available_bytes < 3 * MIB {
            assert!(std::time::Instant::now() < deadline);
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        assert!(rows_at(&replica, replica.head()) == table_of(1, 5));
    });
}

#[test]
fn a_restart_with_a_lower_limit_trims_down_to_it() {
    let Chat { replica, folder, table } = rewritten(8, Options::default());
    drop(replica);
    let options = Options { max_bytes: 8 * MIB, ..Options::default() };
    let replica = Replica::open(folder.path(), options).unwrap().unwrap();
    let chat = Chat { replica, folder, table };
    let head = write(&chat, &table_of(1, 8)).unwrap();
    assert!(rows_at(&chat.replica, head) == table_of(1, 8));
    drop(chat.replica);
    assert!(fs::metadata(chat.folder.path().join("replica.db")).unwrap().len() <= 8 * MIB);
}

#[test]
fn a_transaction_that_does_not_fit_with_its_history_and_log_commits_without_them() {
    on_both_disks(|options| {
        let chat = rewritten(1, options);
        insist(&chat, &table_of(5, 1));
        insist(&chat, &table_of(10, 1));
        let before = chat.replica.position();
        let (head, failures) = insist(&chat, &table_of(10, 2));
        assert_eq!((failures, chat.replica.oldest()), (3, head));
        assert!(rows_at(&chat.replica, head) == table_of(10, 2));
        assert!(chat.replica.reader().unwrap().log_after(before).unwrap().is_none());

        let head = write(&chat, &table_of(1, 3)).unwrap();
        assert!(rows_at(&chat.replica, head - 1) == table_of(10, 2));
    });
}

#[test]
fn a_follower_gets_the_commits_before_one_that_was_left_out_of_the_log() {
    let chat = rewritten(1, Options { max_bytes: 16 * MIB, ..Options::default() });
    insist(&chat, &table_of(5, 1));
    insist(&chat, &table_of(10, 1));
    for _ in 0..3 {
        assert!(matches!(write(&chat, &table_of(10, 2)), Err(Error::DiskFull)));
    }
    let before = chat.replica.position();
    let mut tx = chat.replica.begin().unwrap();
    tx.set_meta("position", b"1").unwrap();
    tx.commit(Durability::Synced).unwrap();
    write(&chat, &table_of(10, 2)).unwrap();

    let (reader, end) = (chat.replica.reader().unwrap(), chat.replica.position());
    let mut cursor = reader.log_after(before).unwrap().unwrap();
    assert_eq!(reader.read_log(&mut cursor, end, 1 << 20).unwrap().len(), 1);
    assert!(matches!(reader.read_log(&mut cursor, end, 1 << 20), Err(Error::LogGap)));
}

#[test]
fn an_index_that_would_crowd_the_disk_is_not_built_and_one_that_does_is_dropped() {
    on_both_disks(|options| {
        let chat = Chat::new(0, options);
        write(&chat, &table_of(4, 0)).unwrap();
        let by_text = |way| chat.spec(&[], &[(RANK, way), (0, Direction::Asc)]);
        let [first, second] = [Direction::Asc, Direction::Desc].map(by_text);
        chat.replica.ensure_indexes(std::slice::from_ref(&first)).unwrap();
        assert!(chat.replica.has_index(&first));

        let rows = table_of(21, 0);
        let grow = |from: usize, to: usize| {
            rows[from * 2000..to * 2000].chunks(500).for_each(|rows| _ = insist(&chat, rows));
        };
        grow(4, 8);
        chat.replica.ensure_indexes(std::slice::from_ref(&second)).unwrap();
        assert!(chat.replica.has_index(&first) && !chat.replica.has_index(&second));
        grow(8, 21);
        assert!(!chat.replica.has_index(&first));
        assert!(rows_at(&chat.replica, chat.replica.head()) == rows);
    });
}

#[test]
fn a_snapshot_takes_the_space_of_history_but_not_in_vain() {
    on_a_small_disk(|| {
        let chat = rewritten(0, Options::default());
        for round in 0..8 {
            table_of(8, round).chunks(2000).take(8 - round as usize).for_each(|rows| {
                write(&chat, rows).unwrap();
            });
        }
        let oldest = chat.replica.oldest();
        assert!(chat.replica.make_room(DISK_BYTES - 4 * MIB).is_err_and(|it| it.is_disk_full()));
        assert!(chat.replica.history_bytes().unwrap() > MIB);

        let snapshot = chat.replica.snapshot().unwrap();
        assert!(snapshot.metadata().unwrap().len() > 8 * MIB && chat.replica.oldest() > oldest);
        chat.put([0, 0, 0]);
    });
}

#[test]
fn rows_that_can_never_fit_fail_until_there_is_room_and_harm_nothing() {
    on_a_small_disk(|| {
        let chat = rewritten(1, Options::default());
        let filler = fill_the_disk();
        for _ in 0..5 {
            assert!(write(&chat, &table_of(6, 1)).is_err_and(|error| error.is_disk_full()));
        }
        assert!(rows_at(&chat.replica, 2) == table_of(1, 0));
        fs::remove_file(filler).unwrap();
        assert_eq!(write(&chat, &table_of(6, 1)).unwrap(), 3);
        chat.replica.verify().unwrap();
    });
}
