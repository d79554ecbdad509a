//! The service account of deploy/weir.yaml, under which weir runs in the tests.

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use crate::api::Api;
use crate::text;

pub const NAMESPACE: &str = "weir-system";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/weir-system/leases/weir-leader";

/// The objects of the plain manifest.
pub fn manifest() -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_str_multiple(include_str!("../../deploy/weir.yaml"))?)
}

/// Creates all of the manifest that is not a workload, and returns a token of the account.
pub async fn create(api: &Api) -> Result<String> {
    const KINDS: [&str; 7] = [
        "Namespace",
        "ServiceAccount",
        "ClusterRole",
        "ClusterRoleBinding",
        "Role",
        "RoleBinding",
        "FlowSchema",
    ];
    for object in manifest()?.into_iter().filter(|object| KINDS.contains(&text(&object["kind"]))) {
        api.create(object).await?;
    }
    token(api, "weir").await
}

/// Lets the account do anything with a resource, beyond the manifest.
pub async fn grant(api: &Api, account: &Api, group: &str, resource: &str) -> Result<()> {
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/weir";
    let mut rules = api.get(role).await?["rules"].take();
    rules.as_array_mut().into_iter().for_each(|rules| {
        rules.push(json!({"apiGroups": [group], "resources": [resource], "verbs": ["*"]}))
    });
    api.patch(role, json!({"rules": rules})).await?;
    let review = json!({"spec": {"resourceAttributes": {"verb": "delete", "group": group, "resource": resource}}});
    let ask = async || {
        account
            .call(Method::POST, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review)
            .await
    };
    crate::until("the permission", async || {
        ask().await.ok().filter(|reply| reply.contains(r#""allowed":true"#))
    })
    .await
    .map(drop)
}

pub async fn token(api: &Api, account: &str) -> Result<String> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
    let reply =
        api.call(Method::POST, &path, &json!({"spec": {"expirationSeconds": 30 * 86_400}})).await?;
    Ok(text(&serde_json::from_str::<Value>(&reply)?["status"]["token"]).into())
}

/// Whether a client's role bindings have taken effect.
pub async fn is_in_force(account: &Api) -> bool {
    let reads = [
        "/api/v1/nodes?limit=1".to_owned(),
        format!("/api/v1/namespaces/{NAMESPACE}/configmaps?limit=1"),
    ];
    futures::future::try_join_all(reads.iter().map(|path| account.get(path))).await.is_ok()
}
