//! What weir must be allowed to do, checked at start so that a gap is named before it hurts.

use anyhow::{Result, bail};
use futures::StreamExt;
use serde_json::json;
use tracing::warn;

use crate::apiserver::api::Api;
use crate::apiserver::store::Home;

const CHECKS_IN_FLIGHT: usize = 4;

struct Permission {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    namespace: Option<String>,
    name: Option<String>,
    /// Whether nothing can be scheduled without this permission.
    is_vital: bool,
}

/// Fails if a vital permission is missing, and warns of each other one.
pub async fn check(api: &Api, home: &Home, elects: bool) -> Result<()> {
    let asks = futures::stream::iter(needed(home, elects)).map(async |permission| {
        // A review that fails does not count as a denial, since the request itself may still be allowed.
        (is_allowed(api, &permission).await == Some(false)).then_some(permission)
    });
    let missing: Vec<_> =
        asks.buffered(CHECKS_IN_FLIGHT).filter_map(std::future::ready).collect().await;
    let names = |is_vital: bool| {
        let some = missing.iter().filter(|permission| permission.is_vital == is_vital);
        some.map(Permission::to_string).collect::<Vec<_>>().join(", ")
    };
    let (vital, others) = (names(true), names(false));
    if !others.is_empty() {
        warn!("some features will not work, for lack of these permissions: {others}");
    }
    if !vital.is_empty() {
        bail!("it cannot schedule without these permissions: {vital}");
    }
    Ok(())
}

fn needed(home: &Home, elects: bool) -> Vec<Permission> {
    let anywhere = |verb, group, resource, is_vital| Permission {
        verb,
        group,
        resource,
        namespace: None,
        name: None,
        is_vital,
    };
    let mut needed = Vec::new();
    for kind in informers::kinds() {
        needed.extend(
            ["list", "watch"].map(|verb| anywhere(verb, kind.group, kind.plural, kind.is_required)),
        );
        needed.extend(kind.is_group.then(|| anywhere("get", kind.group, kind.plural, false)));
    }
    // These may be granted in some namespaces only, so weir goes on without them.
    let writes = [
        ("get", "", "pods"),
        ("delete", "", "pods"),
        ("create", "", "pods/binding"),
        ("patch", "", "pods/status"),
        ("patch", "", "persistentvolumes"),
        ("patch", "", "persistentvolumeclaims"),
        ("get", "resource.k8s.io", "resourceclaims"),
        ("create", "resource.k8s.io", "resourceclaims"),
        ("delete", "resource.k8s.io", "resourceclaims"),
        ("update", "resource.k8s.io", "resourceclaims"),
        ("update", "resource.k8s.io", "resourceclaims/status"),
        ("update", "resource.k8s.io", "resourceclaims/binding"),
        ("patch", "resource.k8s.io", "resourceclaims"),
        ("patch", "resource.k8s.io", "resourceclaims/status"),
        ("patch", "resource.k8s.io", "resourceclaims/binding"),
        ("create", "events.k8s.io", "events"),
        ("patch", "events.k8s.io", "events"),
        ("patch", "scheduling.volcano.sh", "podgroups"),
        ("create", "autoscaling.x-k8s.io", "provisioningrequests"),
        ("delete", "autoscaling.x-k8s.io", "provisioningrequests"),
        ("create", "", "podtemplates"),
        ("delete", "", "podtemplates"),
    ];
    needed.extend(writes.map(|(verb, group, resource)| anywhere(verb, group, resource, false)));
    let at_home = |permission| Permission { namespace: Some(home.namespace.clone()), ..permission };
    needed.extend(
        ["get", "list", "create", "patch"]
            .map(|verb| at_home(anywhere(verb, "", "configmaps", false))),
    );
    for verb in ["get", "create", "update"].into_iter().filter(|_| elects) {
        let lease = at_home(anywhere(verb, "coordination.k8s.io", "leases", true));
        needed.push(Permission { name: (verb != "create").then(|| home.lease()), ..lease });
    }
    needed
}

async fn is_allowed(api: &Api, permission: &Permission) -> Option<bool> {
    let Permission { verb, group, resource, namespace, name, .. } = permission;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name});
    let review = json!({"spec": {"resourceAttributes": attributes}});
    api.ask("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await.ok()?["status"]
        ["allowed"]
        .as_bool()
}

impl std::fmt::Display for Permission {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}
