use futures_util::future::join_all;
use syncline_link::{Freshness, Request};

use crate::cluster::{Leader, Worker, soon};

#[tokio::test(flavor = "multi_thread")]
async fn refreshes_share_round_trips_and_answer_only_once_the_head_is_here() {
    let mut leader = Leader::start(1).await;
    let worker = Worker::of(&leader).await;
    let freshness = Freshness { repairing: vec!["notes".into()] };
    let refreshes = join_all((0..200).map(async |_| {
        assert_eq!(worker.origin.refresh().await.unwrap(), freshness);
        assert!(worker.head().version > 1);
    }));
    let mut round_trips = 0;
    let coordinator = async {
        while let Some(Request::Refresh { reply }) = leader.end.requests.recv().await {
            round_trips += 1;
            leader.write(0..3000, &format!("polled {round_trips}"));
            reply.send(freshness.clone()).unwrap();
        }
    };
    tokio::select! {
        _ = soon(refreshes) => {}
        () = coordinator => panic!("it was asked for something else"),
    }
    assert!(round_trips < 20, "{round_trips}");
}

#[tokio::test(flavor = "multi_thread")]
async fn schemas_are_saved_and_loaded_by_the_coordinator() {
    let leader = Leader::start(1).await;
    let worker = Worker::of(&leader).await;
    let mut requests = leader.end.requests;
    tokio::spawn(async move {
        let mut saved = None;
        while let Some(request) = requests.recv().await {
            match request {
                Request::SaveSchema { hash: u64::MAX, json, reply } => {
                    saved = Some(json);
                    reply.send(()).unwrap();
                }
                Request::LoadSchema { reply, .. } => reply.send(saved.clone()).unwrap(),
                _ => {}
            }
        }
    });
    let (origin, json) = (&worker.origin, "é\"".repeat(500_000));
    assert_eq!(origin.load_schema(u64::MAX).await.unwrap(), None);
    origin.save_schema(u64::MAX, json.clone()).await.unwrap();
    assert!(origin.load_schema(u64::MAX).await.unwrap() == Some(json));
    assert!(origin.save_schema(1, String::new()).await.is_err(), "the coordinator could not");
}
