//! Reads from a pod and its events that its machine or volume is gone. No I/O.
//!
//! An operator with the rights of one namespace can read neither machines nor volumes.

use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateTerminated, ContainerStatus, Event, Pod, PodCondition,
};
use k8s_openapi::jiff::Timestamp;
use syncline_model::node::DISK_FAILED_STATUS;

use crate::kubernetes::objects::DATA_MOUNT;
use crate::rules::Symptom;

/// The scheduler's words, in several of its versions, for a volume that is elsewhere or is no more.
/// It looks at volumes last, so a machine of which it says so has room.
const OUT_OF_REACH: [&str; 4] = [
    "didn't match PersistentVolume's node affinity",
    "volume node affinity conflict",
    "no available volume zone",
    "bound to non-existent",
];
/// Its words for a machine that is full.
const NO_ROOM: [&str; 3] = ["Insufficient ", "Too many pods", "exceed max volume count"];
/// A node that has run this long has tried its disk, and found it sound.
const RECOVERED_SECONDS: i64 = 20;

/// The symptom that the pod itself shows.
pub fn of_pod(pod: &Pod, now: Timestamp) -> Option<Symptom> {
    // It has been removed by force, and only someone's finalizer keeps it.
    if pod.metadata.deletion_grace_period_seconds == Some(0) {
        return None;
    }
    if is_on_silent_machine(pod) {
        return Some(Symptom::MachineNotReady);
    }
    if let Some(deadline) = &pod.metadata.deletion_timestamp {
        let has_stopped = container_state(pod).is_some_and(|state| state.terminated.is_some());
        let symptom = if has_stopped { Symptom::NotRemoved } else { Symptom::NotStopped };
        return (now > deadline.0).then_some(symptom);
    }
    if has_exited_for_its_disk(pod, now) {
        return Some(Symptom::VolumeFails);
    }
    let scheduled = condition(pod, "PodScheduled")?;
    if scheduled.status == "True" {
        return pod.status.as_ref()?.start_time.is_none().then_some(Symptom::NotStarted);
    }
    // What follows is about the room that preemption could make.
    let reasons = scheduled.message.as_deref()?.split("preemption:").next()?;
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| reasons.contains(phrase));
    says(&OUT_OF_REACH).then(|| match says(&NO_ROOM) {
        true => Symptom::VolumeOutOfReachOrNoRoom,
        false => Symptom::VolumeOutOfReach,
    })
}

/// Whether the node last ended, or could not start, because its disk failed, and has not run for long since.
fn has_exited_for_its_disk(pod: &Pod, now: Timestamp) -> bool {
    let Some(ContainerStatus { state, last_state, .. }) = container(pod) else { return false };
    let started = state.as_ref().and_then(|it| it.running.as_ref()?.started_at.as_ref());
    let end = [state, last_state].into_iter().find_map(|it| it.as_ref()?.terminated.as_ref());
    // The runtime names the mount's destination when its source has gone.
    let lacks_folder = |end: &ContainerStateTerminated| {
        end.reason.as_deref() == Some("StartError")
            && end.message.as_ref().is_some_and(|it| it.contains(&format!("\"{DATA_MOUNT}\"")))
    };
    end.is_some_and(|end| end.exit_code == i32::from(DISK_FAILED_STATUS) || lacks_folder(end))
        && started.is_none_or(|at| now.duration_since(at.0).as_secs() < RECOVERED_SECONDS)
}

/// When a machine stops reporting, Kubernetes clears its pods' `Ready` and nothing else. A kubelet
/// clears `ContainersReady` with it, except for a readiness gate.
fn is_on_silent_machine(pod: &Pod) -> bool {
    let is_cleared = |ready: &PodCondition| {
        ready.status == "False" && ready.reason.as_deref() != Some("ReadinessGatesNotReady")
    };
    holds(pod, "ContainersReady") && condition(pod, "Ready").is_some_and(is_cleared)
}

/// Whether its machine has taken the pod, and has yet to mount its volumes or get its image.
pub fn is_being_created(pod: &Pod) -> bool {
    let waiting = container_state(pod).and_then(|state| state.waiting.as_ref());
    waiting.is_some_and(|waiting| waiting.reason.as_deref() == Some("ContainerCreating"))
}

pub fn is_running(pod: &Pod) -> bool {
    container_state(pod).is_some_and(|state| state.running.is_some())
}

/// Whether a pod's events show that it is stuck at this PersistentVolume, and not at a later step.
pub fn is_stuck_at_volume(events: &[Event], volume: &str) -> bool {
    let quoted = format!("\"{volume}\"");
    let with = |reason| events.iter().filter(move |it| it.reason.as_deref() == Some(reason));
    let names_it =
        |reason| with(reason).any(|it| it.message.as_ref().is_some_and(|it| it.contains(&quoted)));
    let later_steps = ["FailedCreatePodSandBox", "Pulling", "Pulled"];
    let went_on = later_steps.into_iter().any(|reason| with(reason).next().is_some());
    let is_unattached = names_it("FailedAttachVolume") && !names_it("SuccessfulAttachVolume");
    !went_on && (is_unattached || names_it("FailedMount"))
}

/// Why Kubernetes is about to end the pod, if that is not its owner's wish.
pub fn disruption(pod: &Pod) -> Option<&str> {
    condition(pod, "DisruptionTarget").filter(|it| it.status == "True")?.reason.as_deref()
}

pub fn holds(pod: &Pod, kind: &str) -> bool {
    condition(pod, kind).is_some_and(|condition| condition.status == "True")
}

pub fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

fn container_state(pod: &Pod) -> Option<&ContainerState> {
    container(pod)?.state.as_ref()
}

fn container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const PAST: &str = "2027-01-01T00:00:00Z";
    const FUTURE: &str = "2027-01-01T00:02:00Z";

    fn symptom(metadata: Value, status: Value) -> Option<Symptom> {
        let pod = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        of_pod(&pod, "2027-01-01T00:01:00Z".parse().unwrap())
    }

    fn started(containers_ready: &str, ready: &str, reason: Option<&str>, state: &str) -> Value {
        json!({
            "startTime": PAST,
            "conditions": [
                {"type": "PodScheduled", "status": "True"},
                {"type": "ContainersReady", "status": containers_ready},
                {"type": "Ready", "status": ready, "reason": reason},
            ],
            "containerStatuses": [{"state": {state: {}}}],
        })
    }

    #[test]
    fn a_silent_machine_is_told_from_a_pod_that_is_not_ready() {
        let of = |containers, ready, reason| {
            symptom(json!({}), started(containers, ready, reason, "running"))
        };
        assert_eq!(of("True", "False", None), Some(Symptom::MachineNotReady));
        assert_eq!(of("True", "True", None), None);
        assert_eq!(of("False", "False", Some("ContainersNotReady")), None);
        assert_eq!(of("True", "False", Some("ReadinessGatesNotReady")), None);
        let bound = json!({"conditions": [{"type": "PodScheduled", "status": "True"}]});
        assert_eq!(symptom(json!({}), bound), Some(Symptom::NotStarted));
    }

    #[test]
    fn a_pod_that_stops_shows_nothing_until_its_time_is_over() {
        let of = |deadline, grace, state| {
            let metadata =
                json!({"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace});
            symptom(metadata, started("False", "False", None, state))
        };
        assert_eq!(of(FUTURE, 45, "running"), None);
        assert_eq!(of(PAST, 45, "running"), Some(Symptom::NotStopped));
        assert_eq!(of(PAST, 45, "terminated"), Some(Symptom::NotRemoved));
        assert_eq!(of(PAST, 0, "running"), None);
    }

    #[test]
    fn a_disk_has_failed_until_the_node_has_run_on_it_again() {
        let of = |state: Value, last_status: u8| {
            let mut status = started("False", "False", None, "waiting");
            let last = json!({"terminated": {"exitCode": last_status}});
            status["containerStatuses"] = json!([{"state": state, "lastState": last}]);
            symptom(json!({}), status)
        };
        let running = |since| json!({"running": {"startedAt": since}});
        assert_eq!(of(json!({"waiting": {}}), 74), Some(Symptom::VolumeFails));
        assert_eq!(of(running("2027-01-01T00:00:55Z"), 74), Some(Symptom::VolumeFails));
        assert_eq!(of(running(PAST), 74), None);
        assert_eq!(of(json!({"waiting": {}}), 1), None);
        assert_eq!(of(json!({"terminated": {"exitCode": 1}}), 74), None);
        let unstarted = |path: &str| {
            let message = format!("error mounting \"/var/lib\" to rootfs at \"{path}\"");
            let end = json!({"exitCode": 128, "reason": "StartError", "message": message});
            of(json!({"terminated": end}), 0)
        };
        assert_eq!(["/data", "/etc"].map(unstarted), [Some(Symptom::VolumeFails), None]);
    }

    #[test]
    fn want_of_room_is_no_symptom() {
        let elsewhere = "2 node(s) didn't match PersistentVolume's node affinity";
        let (gone, doubtful) = (Symptom::VolumeOutOfReach, Symptom::VolumeOutOfReachOrNoRoom);
        for (reasons, expected) in [
            ("3 Insufficient cpu".into(), None),
            ("3 node(s) had untolerated taint(s)".into(), None),
            ("pod has unbound immediate PersistentVolumeClaims".into(), None),
            (format!("{elsewhere}, 1 node(s) were unschedulable"), Some(gone)),
            (format!("{elsewhere}. preemption: 1 Insufficient cpu"), Some(gone)),
            (format!("1 Insufficient cpu, {elsewhere}"), Some(doubtful)),
            (r#"claim "a" bound to non-existent persistentvolume "b""#.into(), Some(gone)),
        ] {
            let message: String = reasons;
            let condition = json!({"type": "PodScheduled", "status": "False", "message": message});
            assert_eq!(symptom(json!({}), json!({"conditions": [condition]})), expected);
        }
    }

    #[test]
    fn only_the_claims_own_volume_counts_and_only_while_the_pod_is_at_it() {
        let stuck = |events: &[(&str, &str)]| {
            let event = |(reason, volume): &(&str, &str)| Event {
                reason: Some((*reason).into()),
                message: Some(format!("Something for volume \"{volume}\"")),
                ..Default::default()
            };
            is_stuck_at_volume(&Vec::from_iter(events.iter().map(event)), "pvc-1")
        };
        assert!(stuck(&[("FailedMount", "pvc-1")]) && stuck(&[("FailedAttachVolume", "pvc-1")]));
        assert!(!stuck(&[]) && !stuck(&[("FailedMount", "jwks")]));
        assert!(!stuck(&[("FailedAttachVolume", "pvc-1"), ("SuccessfulAttachVolume", "pvc-1")]));
        assert!(!stuck(&[("FailedMount", "pvc-1"), ("Pulling", "")]));
    }
}
