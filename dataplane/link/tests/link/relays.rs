//! A relay between a coordinator and its own worker, where their histories part.

use std::net::SocketAddr;
use std::time::Duration;

use syncline_coordinator_api::{CoordinatorHandle, Request};
use syncline_link::{FollowConfig, LinkError, Listing, Tier, follow, router};
use syncline_model::replication::Problem;
use syncline_replica::Options;
use syncline_resume::Records;
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::cluster::{COOKIE_KEY, KEY, Leader, Worker, records, soon};
use crate::proxy::Proxy;

fn listing() -> Listing {
    Listing::new("far", &"k".repeat(32)).unwrap()
}

struct Relay {
    wan: Proxy,
    address: SocketAddr,
    records: Records,
    _folder: TempDir,
}

impl Relay {
    async fn of(leader: &Leader) -> Self {
        leader.locations.list(&[listing()]);
        let (wan, folder) = (Proxy::to(leader.address).await, tempfile::tempdir().unwrap());
        let (url, records) = (format!("http://{}", wan.address), records(&folder));
        let mut config =
            FollowConfig::new(vec![url.parse().unwrap()], "".into(), folder.path().into())
                .for_relay(listing(), Duration::from_hours(1), None, records.clone());
        config.divergence_timeout = Duration::ZERO;
        let (coordinator, end) = CoordinatorHandle::pair();
        let follower = follow(config, end, Default::default());
        let tier = Tier::Relay { status: follower.status, terms: follower.terms };
        let routes = router(coordinator, records.clone().backed_by(follower.records), KEY, tier);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { wan, address, records, _folder: folder }
    }

    async fn worker(&self, leader: &Leader) -> Worker {
        let mut worker = Worker::with(leader, |config, proxy| {
            config.divergence_timeout = Duration::ZERO;
            proxy.point_at(Some(self.address));
        })
        .await;
        worker.equals(leader).await;
        worker
    }
}

async fn is_cut_off(worker: &mut Worker, cause: &str) {
    let has_cause = |error: &_| matches!(error, LinkError::Relay(why) if why.contains(cause));
    assert!(!worker.status(|it| it.error.as_ref().is_some_and(has_cause)).await.is_caught_up());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_that_the_log_has_left_behind_takes_a_snapshot() {
    let leader = Leader::with(1, Options { log_bytes: 10_000, ..Options::default() }).await;
    let relay = Relay::of(&leader).await;
    let mut worker = relay.worker(&leader).await;
    assert!(worker.follower.terms.borrow().cookie_key == Some(COOKIE_KEY));
    let (first, position) = (worker.head().replica, leader.replica.position());

    relay.wan.point_at(None);
    is_cut_off(&mut worker, "").await;
    (0..3).for_each(|round| _ = leader.write(0..100, &format!("round {round}")));
    leader.replica.trim().unwrap();
    assert!(leader.replica.reader().unwrap().log_after(position).unwrap().is_none());
    relay.wan.point_at(Some(leader.address));
    worker.equals(&leader).await;
    assert!(!worker.head().replica.is(&first));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_location_gives_up_a_history_that_its_coordinator_lacks_and_asks_for_no_copy() {
    let leader = Leader::start(1).await;
    let relay = Relay::of(&leader).await;
    let mut worker = relay.worker(&leader).await;
    let mut fork = leader.fork().await;
    fork.locations.list(&[listing()]);
    let lost = leader.write(0..1, "lost");
    worker.equals(&leader).await;
    fork.write(0..1, "kept");

    // Until the coordinator shows that it is current, the location keeps what it has.
    relay.wan.point_at(Some(fork.address));
    for _ in 0..3 {
        assert!(matches!(soon(fork.end.requests.recv()).await, Some(Request::Refresh { .. })));
    }
    assert!(worker.follower.terms.borrow().abandoned.is_none());
    let answer = async {
        while let Some(Request::Refresh { reply }) = fork.end.requests.recv().await {
            let _ = reply.send(());
        }
    };
    tokio::select! {
        () = answer => panic!("the location asked for more than a refresh"),
        ended = soon(&mut worker.follower.task) => ended.unwrap(),
    }

    worker.coordinator = CoordinatorHandle::pair().0;
    worker.start_again();
    worker.equals(&fork).await;
    for worker in [worker, Worker::of(&fork).await] {
        let terms = *worker.follower.terms.borrow();
        assert!(terms.is_ambiguous(1, lost) && !terms.is_ambiguous(1, lost + 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_keeps_no_replaced_coordinator_running_and_leaves_one_that_has_stopped() {
    let leader = Leader::start(1).await;
    let relay = Relay::of(&leader).await;
    let mut worker = relay.worker(&leader).await;
    assert!(!leader.end.followers.has_heard_worker_within(Duration::MAX));
    let superseded = Problem { code: "superseded".into(), ..Problem::default() };
    leader.status.send_modify(|status| status.problems.push(superseded));
    is_cut_off(&mut worker, "no coordinator is active").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_has_not_reached_the_relay_is_fetched_only_if_a_client_needs_it() {
    let leader = Leader::start(1).await;
    let relay = Relay::of(&leader).await;
    let (worker, folder) = (relay.worker(&leader).await, tempfile::tempdir().unwrap());
    let own = records(&folder).backed_by(worker.follower.records.clone());
    leader.records.put(1, "early".into());
    soon(async {
        while relay.records.get(vec![1]).await.is_empty() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
    assert_eq!(own.get(vec![1, 2]).await, [(1, "early".into())].into());
    leader.records.put(2, "late".into());
    assert_eq!(own.get_needed(vec![2, 3]).await, [(2, "late".into())].into());
}
