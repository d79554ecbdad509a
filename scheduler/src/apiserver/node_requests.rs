//! Makes and deletes ProvisioningRequests, with their PodTemplates.

use model::{Amount, NodeRequest, Resources};
use serde_json::{Value, json};

use super::api::{Api, pod_path};
use crate::core::Failure;
use crate::core::node_requests::{NodeRequestWrite, WantedPods};

const API: &str = "/apis/autoscaling.x-k8s.io/v1";
const CLASS: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
const LABEL: &str = "weir/node-request";
const NODE_RULES: [&str; 5] =
    ["nodeSelector", "affinity", "tolerations", "runtimeClassName", "priorityClassName"];

pub async fn write(
    api: &Api,
    NodeRequestWrite { request, pod_sets, .. }: &NodeRequestWrite,
) -> Result<(), Failure> {
    let NodeRequest { namespace, name, templates: count, .. } = request;
    let requests = format!("{API}/namespaces/{namespace}/provisioningrequests");
    let templates = format!("/api/v1/namespaces/{namespace}/podtemplates");
    let Some(WantedPods { like: owner, .. }) = pod_sets.first() else {
        let paths = (0..*count).map(|at| format!("{templates}/{name}-{at}"));
        for path in [format!("{requests}/{name}")].into_iter().chain(paths) {
            but_for(404, api.delete(&path, &json!({})).await)?;
        }
        return Ok(());
    };

    // Checking for the API first leaves no PodTemplates behind where it is not served. The owner reference has
    // everything deleted once the gang's pod is gone.
    api.get(API).await?;
    let metadata = |name: &str| json!({"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid.0}]});
    let mut references = Vec::new();
    for (at, set) in pod_sets.iter().enumerate() {
        let (pod, own) = (api.get(&pod_path(&set.like)).await?, format!("{name}-{at}"));
        but_for(
            409,
            api.create(
                &templates,
                &json!({"metadata": metadata(&own), "template": template(name, set, &pod)}),
            )
            .await,
        )?;
        references.push(json!({"podTemplateRef": {"name": own}, "count": set.count}));
    }
    let spec = json!({"provisioningClassName": CLASS, "podSets": references});
    let object = json!({"apiVersion": API.trim_start_matches("/apis/"), "kind": "ProvisioningRequest", "metadata": metadata(name), "spec": spec});
    but_for(409, api.create(&requests, &object).await)
}

/// The pod template for one pod set. A required topology becomes pod affinity, which the autoscaler does check.
fn template(name: &str, set: &WantedPods, pod: &Value) -> Value {
    let asked = || set.requests.iter().filter(|(name, _)| *name != Resources::PODS);
    let amounts = Value::from_iter(
        asked().map(|(name, amount)| (name.as_str(), Amount(name, amount).to_string())),
    );
    let mut spec = Value::from_iter(NODE_RULES.map(|field| (field, pod["spec"][field].clone())));
    let resources = json!({"requests": amounts, "limits": amounts});
    spec["containers"] = json!([{"name": "main", "image": pod["spec"]["containers"][0]["image"], "resources": resources}]);
    if let Some(key) = &set.within {
        let term = json!({"labelSelector": {"matchLabels": {LABEL: name}}, "topologyKey": key});
        spec["affinity"]["podAffinity"] =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    }
    let mut labels = pod["metadata"]["labels"].clone();
    labels[LABEL] = name.into();
    json!({"metadata": {"labels": labels}, "spec": spec})
}

fn but_for(harmless: u16, result: Result<(), Failure>) -> Result<(), Failure> {
    match result {
        Err(Failure::Refused { code, .. }) if code == harmless => Ok(()),
        other => other,
    }
}
