use std::fs;
use std::time::{Duration, Instant};

use syncline_query::{Row, Table, TableId, Value};
use syncline_replica::{Download, Durability, Error, Options, Replayer, Replica};

use crate::fixture::{self, Chat, ID, follower_of, messages, row, snapshot_bytes};

fn text_row(id: i64, bytes: usize) -> Row {
    fixture::text_row(id, 0, &"x".repeat(bytes))
}

#[test]
fn only_a_whole_replica_of_this_format_opens() {
    let Chat { replica, folder, .. } = Chat::new(5000, Options::default());
    let open = || Replica::open(folder.path(), Options::default());
    assert!(matches!(open(), Err(Error::InUse(_))));
    drop(replica);
    assert_eq!(open().unwrap().unwrap().epoch(), 7);

    let path = folder.path().join("replica.db");
    let whole = fs::read(&path).unwrap();
    let mut other_format = whole.clone();
    other_format[63] += 1;
    for bytes in [&whole[..whole.len() / 2], &other_format, &[], &[7; 9000]] {
        fs::write(&path, bytes).unwrap();
        assert!(open().unwrap().is_none());
    }
    assert!(Replica::open(&folder.path().join("absent"), Options::default()).unwrap().is_none());

    let half_built = Replica::create(folder.path(), 8, Options::default()).unwrap();
    let mut tx = half_built.begin().unwrap();
    tx.create_table(messages()).unwrap();
    tx.commit(Durability::Synced).unwrap();
    drop(half_built);
    assert!(open().unwrap().is_none());
}

#[test]
fn meta_commits_and_rolls_back_with_its_transaction() {
    let chat = Chat::new(1, Options::default());
    assert_eq!(chat.commit(|tx| tx.set_meta("position", b"kept").unwrap()), 1);
    let mut tx = chat.replica.begin().unwrap();
    tx.set_meta("position", b"lost").unwrap();
    assert!(matches!(tx.upsert(TableId(99), &row([1])), Err(Error::NoTable(_))));
    assert!(matches!(tx.commit(Durability::Synced), Err(Error::Aborted)));
    assert_eq!(chat.replica.meta_under("pos").unwrap()["position"], b"kept");
    chat.commit(|tx| tx.delete_meta_under("pos").unwrap());
    assert!(chat.replica.meta_under("").unwrap().is_empty());
}

#[test]
fn freed_pages_do_not_count_as_used() {
    let chat = Chat::new(0, Options::default());
    let empty = chat.replica.used_bytes().unwrap();
    chat.commit(|tx| tx.set_meta("large", &vec![7; 2_000_000]).unwrap());
    assert!(chat.replica.used_bytes().unwrap() > empty + 1_900_000);
    chat.commit(|tx| tx.delete_meta_under("large").unwrap());
    assert!(chat.replica.used_bytes().unwrap() < empty + 200_000);
}

#[test]
fn a_table_keeps_its_key() {
    let chat = Chat::new(1, Options::default());
    let rekeyed = Table { key: vec![1], ..Table::clone(&chat.table) };
    assert!(matches!(chat.replica.begin().unwrap().publish(rekeyed), Err(Error::BadTable { .. })));
    let keyless = Table { key: vec![], ..messages() };
    let created = chat.replica.begin().unwrap().create_table(keyless);
    assert!(matches!(created, Err(Error::BadTable { .. })));
}

#[test]
fn a_discarded_replica_goes_with_its_last_reader() {
    let Chat { replica, folder, .. } = Chat::new(1, Options::default());
    let reader = replica.reader().unwrap();
    replica.discard();
    drop(replica);
    assert!(reader.time_of(1).is_ok());
    drop(reader);
    assert!(!folder.path().exists());
}

#[test]
fn the_write_ahead_log_shrinks_after_a_huge_value() {
    let chat = Chat::new(0, Options::default());
    let huge = text_row(1, 50 << 20);
    chat.commit(|tx| _ = tx.upsert(chat.table.id, &huge).unwrap());
    assert!(chat.read(2, &[(ID, Value::integer(1))], &[], 1).0 == [huge]);
    let deadline = Instant::now() + Duration::from_mins(2);
    while fs::metadata(chat.folder.path().join("replica.db-wal")).unwrap().len() > 8 << 20 {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn a_large_commit_travels_in_parts_and_a_cut_one_leaves_nothing() {
    let chat = Chat::new(1, Options::default());
    let (follower, _folder) = follower_of(&chat.replica, Options::default());
    let id = chat.table.id;
    chat.commit(|tx| (1..2000).for_each(|n| _ = tx.upsert(id, &text_row(n, 1000)).unwrap()));
    let reader = chat.replica.reader().unwrap();
    let mut cursor = reader.log_after(follower.position()).unwrap().unwrap();
    let entries = reader.read_log(&mut cursor, chat.replica.position(), usize::MAX).unwrap();
    assert!(entries.len() > 5 && entries.iter().all(|entry| entry.len() < 300_000));

    for (sent, rows) in [(entries.len() - 1, 1), (entries.len(), 2000)] {
        let mut replayer = Replayer::new(follower.clone());
        entries[..sent].iter().for_each(|entry| _ = replayer.apply(entry).unwrap());
        drop(replayer);
        assert_eq!(follower.size(id).unwrap().rows, rows);
    }
    assert!(matches!(Replayer::new(follower).apply(&entries[0]), Err(Error::LogGap)));
}

#[test]
fn the_log_is_kept_only_for_followers_and_only_up_to_its_size() {
    let chat = Chat::new(1, Options { log_bytes: 2000, ..Options::default() });
    assert_eq!(chat.count("log"), 0);
    let (follower, _folder) = follower_of(&chat.replica, Options::default());
    let reader = chat.replica.reader().unwrap();
    let mut cursor = reader.log_after(follower.position()).unwrap().unwrap();
    (1..100).for_each(|rank| _ = chat.put([0, 0, rank]));
    chat.replica.trim().unwrap();
    assert!((1..20).contains(&chat.count("log")));
    assert!(matches!(reader.read_log(&mut cursor, chat.replica.position(), 1), Err(Error::LogGap)));
    assert!(reader.log_after(follower.position()).unwrap().is_none());
}

#[test]
fn a_standby_keeps_the_meta_and_a_log_that_others_can_follow() {
    let chat = Chat::new(10, Options::default());
    chat.commit(|tx| ["a", "b/1", "b/2"].into_iter().for_each(|it| tx.set_meta(it, b"1").unwrap()));
    chat.commit(|tx| {
        [[1], [2]].iter().for_each(|key| tx.set_entry(key, Some(&b"old"[..])).unwrap())
    });
    let (worker, _folder) = follower_of(&chat.replica, Options::default());
    let folder = tempfile::tempdir().unwrap();
    let mut snapshot = chat.replica.snapshot_for_standby().unwrap();
    let (mut download, mut bytes) = (Download::start(folder.path()).unwrap(), Vec::new());
    std::io::Read::read_to_end(&mut snapshot, &mut bytes).unwrap();
    download.write(&bytes).unwrap();
    let standby = download.finish(Options::default()).unwrap();
    standby.keep_log().unwrap();
    assert_eq!(standby.meta_under("").unwrap().len(), 3);

    chat.commit(|tx| {
        tx.take_meta("a").unwrap();
        tx.delete_meta_under("b/").unwrap();
        tx.set_meta("c", &vec![7; 300_000]).unwrap();
        tx.set_entry(&[1], None).unwrap();
        tx.set_entry(&[3], Some(&b"new"[..])).unwrap();
    });
    let head = chat.put([0, 0, 99]);
    fixture::follow(&chat.replica, &standby);
    assert!(standby.meta_under("").unwrap() == chat.replica.meta_under("").unwrap());
    fixture::follow(&standby, &worker);
    assert_eq!(worker.position(), chat.replica.position());
    assert!(fixture::rows_at(&worker, head) == fixture::rows_at(&chat.replica, head));
    assert!(worker.meta_under("").unwrap().is_empty());
    let [kept, none] =
        [&standby, &worker].map(|it| it.begin().unwrap().entries(&[0], &[9], 9).unwrap());
    assert_eq!(kept, [(vec![2], b"old".to_vec()), (vec![3], b"new".to_vec())]);
    assert!(none.is_empty());
}

#[test]
fn a_snapshot_leaves_out_the_log_and_the_meta_and_is_no_larger_for_a_long_log() {
    let chat = Chat::new(5000, Options::default());
    let plain = snapshot_bytes(&chat.replica).len();
    for log_bytes in [100, 4 * plain] {
        chat.commit(|tx| {
            tx.set_meta("position", b"ours").unwrap();
            tx.upsert(chat.table.id, &text_row(-1, log_bytes)).unwrap();
            tx.delete(chat.table.id, &row([-1])).unwrap();
        });
        let head = chat.put([0, 0, log_bytes as i64]);
        assert!(snapshot_bytes(&chat.replica).len() < 2 * plain);

        let (follower, folder) = follower_of(&chat.replica, Options::default());
        assert!(fixture::rows_at(&follower, head) == fixture::rows_at(&chat.replica, head));
        assert!(follower.meta_under("").unwrap().is_empty());
        let db = rusqlite::Connection::open(folder.path().join("copy/replica.db")).unwrap();
        assert!(!db.prepare("SELECT 1 FROM log").unwrap().exists([]).unwrap());
    }
}

#[test]
fn a_damaged_snapshot_is_refused_and_removed() {
    let chat = Chat::new(5000, Options::default());
    let whole = snapshot_bytes(&chat.replica);
    let mut holed = whole.clone();
    holed[whole.len() / 2..][..8192].fill(0);
    let path = chat.folder.path().join("download");
    for bytes in [&whole[..whole.len() - 4096], &holed, &[]] {
        let mut download = Download::start(&path).unwrap();
        download.write(bytes).unwrap();
        assert!(download.finish(Options::default()).is_err_and(|error| error.is_damage()));
        assert!(!path.exists());
    }
}

#[test]
fn a_full_disk_fails_the_whole_transaction_and_writing_resumes_with_more_space() {
    let chat = Chat::new(1, Options { max_bytes: 1 << 20, ..Options::default() });
    let (id, large) = (chat.table.id, text_row(2, 2 << 20));
    let mut tx = chat.replica.begin().unwrap();
    assert_eq!(tx.upsert(id, &row([0, 0, 1])).unwrap(), Some(row([0, 0, 0])));
    assert!(tx.upsert(id, &large).is_err_and(|error| error.is_disk_full()));
    assert!(matches!(tx.upsert(id, &row([3, 0, 1])), Err(Error::Aborted)));
    drop(tx);
    assert_eq!(chat.channel(1, 0, 9).0, [row([0, 0, 0])]);
    chat.replica.set_max_bytes(u64::MAX).unwrap();
    assert_eq!(chat.commit(|tx| _ = tx.upsert(id, &large).unwrap()), 2);
}
