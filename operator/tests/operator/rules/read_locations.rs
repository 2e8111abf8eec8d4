use syncline_model::cluster::{Home, Peer, Phase};
use syncline_model::node::{ReadLocationLink, RelayStatus};

use super::*;

fn peer() -> Peer {
    Peer { cluster: crate::cluster("peer").id, public_key: String::new() }
}

fn coordinator(world: &mut World) -> &mut NodeStatus {
    let node = world.nodes.iter_mut().find(|node| node.role == Role::Coordinator).unwrap();
    let Health::Up(status) = &mut node.health else { panic!("it is starting") };
    status
}

#[test]
fn a_home_keeps_its_coordinator_while_a_read_location_may_have_clients() {
    let mut world = World::running(Workers { min: 0, max: 1, idle_seconds: 60 });
    (world.spec.pause_after_idle, world.spec.peers.read_locations) = (true, vec![peer()]);
    let link = |connected| vec![ReadLocationLink { connected, ..Default::default() }];
    let goes_dormant = |world: &mut World, minutes| (0..minutes).any(|_| world.tick(60).dormant);

    coordinator(&mut world).read_locations = link(true);
    assert!(!goes_dormant(&mut world, 60));
    assert_eq!(world.serving().count(), 0, "its own workers sleep");
    coordinator(&mut world).read_locations = link(false);
    world.restart_operator();
    assert!(!goes_dormant(&mut world, 15), "the relay may only be cut off");
    assert!(goes_dormant(&mut world, 1));
    world.restart_operator();
    assert!((0..5).all(|_| world.tick(60).dormant));

    world.wake_requested = true;
    assert!(!goes_dormant(&mut world, 10));
}

#[test]
fn a_read_location_that_is_cut_off_does_not_blame_its_new_release() {
    let mut world = fixed(1);
    world.spec.peers.home = Some(Home { peer: peer(), url: String::new() });
    let status = world.tick(1).status;
    assert_eq!((status.phase, &*status.nodes[0].role), (Phase::Ready, "relay"));

    world.release.version = FALLS_BEHIND.into();
    let blames_rollout = |world: &mut World| {
        (0..5).for_each(|_| drop(world.tick(1)));
        world.tick(1).status.conditions.iter().any(|it| it.kind == "rollout" && !it.ok)
    };
    assert!(blames_rollout(&mut world));
    coordinator(&mut world).relay =
        Some(RelayStatus { stale_seconds: Some(60), ..Default::default() });
    assert!(!blames_rollout(&mut world));
}
