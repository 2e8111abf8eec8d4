//! Tells a cluster's coordinators which read locations may follow them.
//!
//! The list is a file that they keep reading, so access ends without a rollout, and even while one
//! is stuck or the cluster's other settings cannot be used.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::outcome::Error;
use super::target::Target;
use super::write::Applier;
use crate::kubernetes::objects::{self, ACCESS, Kind, Role};
use crate::kubernetes::unless_absent;

/// On a coordinator's pod: the version of the Secret that lists its read locations. A change to a
/// pod makes its kubelet update its files at once, and not within a minute or two.
const LIST_VERSION: &str = "syncline.dev/read-locations";

/// Lists the read locations that the chart allows, or nobody unless the cluster `may_serve`. Returns
/// why one is left out.
pub async fn ensure(
    target: Target<'_>,
    applier: &mut Applier,
    may_serve: bool,
) -> Result<Option<Error>, Error> {
    let (id, settings) = (target.id.as_str(), target.settings());
    let mut listed = target.cluster.spec.peers().read_locations;
    let live = target.cached(Kind::Secret, &objects::name(id, ACCESS));
    if listed.is_empty() && live.is_none() {
        return Ok(None);
    }
    let is_limited = settings.region.is_none() && target.cluster.control_generation().is_some();
    let refusal = |peer: &_| settings.allow.check_read_location(peer).err().filter(|_| is_limited);
    let refused = listed.iter().find_map(refusal);
    listed.retain(|peer| may_serve && refusal(peer).is_none());
    let list = target.context.key.access_list(target.id, &listed);
    applier
        .ensure(target, &objects::access_secret(target.cluster, target.namespace, &list))
        .await?;

    // The watch shows the write above in a moment, which starts another reconcile.
    let version = live.and_then(|secret| secret.resource_version());
    for (role, _, pod) in target.context.cache.pods(target.namespace, id) {
        if role == Role::Coordinator && pod.annotations().get(LIST_VERSION) != version.as_ref() {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {LIST_VERSION: version}}}));
            let (api, params) = (target.api::<Pod>(), PatchParams::default());
            unless_absent(api.patch_metadata(&pod.name_any(), &params, &patch).await)?;
        }
    }
    Ok(refused.map(Error::Unusable))
}
