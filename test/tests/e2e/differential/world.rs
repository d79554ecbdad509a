//! Random clusters and probes that mix all the hard rules.
//!
//! They leave out only what docs/rules.md lists as deliberately different.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use weir_test::api::{Api, pod_path};
use weir_test::objects::*;
use weir_test::storage::*;

pub const NODES: usize = 6;
const NAMESPACES: [&str; 3] = ["default", "red", "blue"];
const ZONES: [&str; 3] = ["a", "b", "c"];
const APPS: [&str; 3] = ["x", "y", "z"];
const CLASSES: [&str; 3] = ["static", "dynamic", "zonal"];
const CLAIMS: usize = 14;

pub fn resource_of(node: usize) -> String {
    format!("example.com/on-n{node}")
}

pub struct World {
    rng: Rng,
}

impl World {
    pub async fn create(api: &Api, seed: u64) -> Result<Self> {
        let mut world = Self { rng: Rng::with_seed(seed) };
        for name in &NAMESPACES[1..] {
            api.create(object("v1", "Namespace", name).label("team", world.pick(["one", "two"])))
                .await?;
        }
        for index in 0..NODES {
            api.create(world.node(index)).await?;
            if world.chance(70) {
                api.create(attach_limit(&format!("n{index}"), world.rng.usize(1..4))).await?;
            }
        }
        world.create_storage(api).await?;
        for index in 0..14 {
            let resident =
                world.pod(&format!("resident-{index}"), 25).foreign_on(&world.node_name());
            let path = pod_path(&resident.0);
            api.create(resident).await?;
            match world.rng.u8(..8) {
                0 => api.delete(&path).await?,
                1 => {
                    api.patch(&format!("{path}/status"), json!({"status": {"phase": "Succeeded"}}))
                        .await?
                }
                _ => {}
            }
        }
        Ok(world)
    }

    pub fn probe(&mut self) -> Object {
        let mut probe = self.pod("probe", 14);
        if self.chance(12) {
            probe = probe.selects(ZONE, self.pick(ZONES));
        }
        if self.chance(25) {
            for _ in 0..self.rng.u8(1..3) {
                probe = probe.requires_nodes(self.node_term(true));
            }
        }
        for _ in 0..self.rng.u8(..4) {
            probe = probe.spec(json!({"tolerations": [self.toleration()]}));
        }
        for key in [ZONE, HOSTNAME, "rack"] {
            if self.chance(18) {
                let (constraint, skew) = (self.spread(key), self.rng.u32(1..3));
                probe = probe.spreads(constraint, skew, "DoNotSchedule");
            }
        }
        if self.chance(8) {
            probe = probe.mounts_ephemeral(claim("", self.pick(CLASSES), self.rng.u32(1..9)));
        }
        if self.chance(10) {
            probe = probe.spec(json!({"os": {"name": "linux"}}));
        }
        probe
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }

    fn node_name(&mut self) -> String {
        format!("n{}", self.rng.usize(..NODES))
    }

    fn node(&mut self, index: usize) -> Object {
        let mut node = node(&format!("n{index}"), self.rng.u8(3..9)).offers(&resource_of(index), 9);
        node = node.offers("pods", self.pick([3, 9, 9, 9]));
        for (key, values) in
            [(ZONE, ZONES), ("rack", ["r1", "r2", ""]), ("generation", ["1", "20", "new"])]
        {
            if self.chance(85) {
                node = node.label(key, self.pick(values));
            }
        }
        if self.chance(25) {
            let effect = self.pick(["NoSchedule", "NoExecute", "PreferNoSchedule"]);
            node = node.spec(
                json!({"taints": [{"key": "t", "value": self.pick(["", "v"]), "effect": effect}]}),
            );
        }
        node.spec(json!({"unschedulable": self.chance(8)}))
    }

    /// What residents and probes have in common. Each kind of rule has this chance.
    fn pod(&mut self, name: &str, percent: u8) -> Object {
        let namespace = self.pick(["default", "default", "default", "red", "blue"]);
        let mut pod = pod(name, self.pick(["0", "500m", "500m", "1", "2"])).namespace(namespace);
        pod = pod.label("app", self.pick(APPS));
        if self.chance(60) {
            pod = pod.label("revision", self.pick(["1", "2"]));
        }
        let mut extra = json!({"name": "extra", "image": "pause", "resources": {"requests": {"cpu": self.pick([0, 1, 2])}}});
        if self.chance(percent + 10) {
            let (protocol, address) = (
                self.pick(["TCP", "TCP", "UDP"]),
                self.pick(["", "0.0.0.0", "127.0.0.1", "127.0.0.2", "::"]),
            );
            let host_port = self.pick([80, 80, 0]);
            extra["ports"] = json!([{"containerPort": 80, "hostPort": host_port, "protocol": protocol, "hostIP": address}]);
            pod = pod.spec(json!({"hostNetwork": self.chance(20)}));
        }
        pod = match self.rng.u8(..4) {
            0 => pod.spec(json!({"initContainers": [extra]})),
            1 => pod.spec(json!({"initContainers": [Object(extra).with(json!({"restartPolicy": "Always"})).0]})),
            _ => pod.spec(json!({"containers": [Object(extra).with(json!({"resources": null})).0]})),
        };
        for kind in ["podAffinity", "podAntiAffinity"] {
            let mut percent = percent;
            while self.chance(percent) {
                pod = pod.requires(kind, self.pod_term());
                percent = 25;
            }
        }
        while namespace == "default" && self.chance(percent + 20) {
            pod = pod.mounts_claim(&format!("claim-{}", self.rng.usize(..=CLAIMS)));
        }
        if self.chance(percent) {
            let (id, read_only) = (
                self.pick(["iqn.2001-04.com.example:a", "iqn.2001-04.com.example:b"]),
                self.chance(50),
            );
            pod = pod.mounts(match self.rng.u8(..4) {
                0 => json!({"gcePersistentDisk": {"pdName": "disk", "readOnly": read_only}}),
                1 => json!({"awsElasticBlockStore": {"volumeID": "vol-1", "readOnly": read_only}}),
                2 => json!({"iscsi": {"targetPortal": "127.0.0.1", "iqn": id, "lun": 0, "readOnly": read_only}}),
                _ => json!({"rbd": {"monitors": [self.pick(["m1", "m2"]), "m1"], "image": "i", "readOnly": read_only}}),
            });
        }
        pod
    }

    fn label_selector(&mut self) -> Value {
        let expression = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        match self.rng.u8(..10) {
            0 => Value::Null,
            1 => json!({}),
            2 => expression("app", "NotIn", &[self.pick(APPS)]),
            3 => expression("app", "In", &[self.pick(APPS), self.pick(APPS)]),
            4 => expression("tier", self.pick(["Exists", "DoesNotExist"]), &[]),
            _ => json!({"matchLabels": {"app": self.pick(APPS)}}),
        }
    }

    fn pod_term(&mut self) -> Value {
        let mut term = json!({"labelSelector": self.label_selector(), "topologyKey": self.pick([HOSTNAME, HOSTNAME, ZONE, "rack"])});
        if self.chance(25) {
            term["namespaces"] = json!([self.pick(NAMESPACES)]);
        }
        if self.chance(25) {
            term["namespaceSelector"] =
                if self.chance(40) { json!({}) } else { json!({"matchLabels": {"team": "one"}}) };
        }
        if self.chance(25) && !term["labelSelector"].is_null() {
            term[self.pick(["matchLabelKeys", "mismatchLabelKeys"])] = json!(["revision"]);
        }
        term
    }

    fn spread(&mut self, key: &str) -> Value {
        let mut constraint = json!({"labelSelector": self.label_selector(), "topologyKey": key});
        for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"] {
            constraint[policy] = json!(self.pick([None, Some("Honor"), Some("Ignore")]));
        }
        constraint["minDomains"] = json!(self.pick([None, None, Some(2), Some(4)]));
        if self.chance(25) && !constraint["labelSelector"].is_null() {
            constraint["matchLabelKeys"] = json!(["revision", "absent"]);
        }
        constraint
    }

    fn node_term(&mut self, may_be_empty: bool) -> Value {
        let one = |kind: &str, key, operator, values: &[&str]| json!({kind: [{"key": key, "operator": operator, "values": values}]});
        let labels = "matchExpressions";
        match self.rng.u8(u8::from(!may_be_empty)..9) {
            0 => json!({}),
            1 => one(
                "matchFields",
                "metadata.name",
                self.pick(["In", "NotIn"]),
                &[&self.node_name()],
            ),
            2 => one(labels, "generation", self.pick(["Gt", "Lt"]), &[self.pick(["1", "5", "20"])]),
            3 => one(labels, "rack", self.pick(["Exists", "DoesNotExist"]), &[]),
            4 => one(labels, "rack", "NotIn", &[self.pick(["r1", ""])]),
            5 => one(labels, HOSTNAME, "In", &[&self.node_name(), &self.node_name()]),
            6 => Object(self.node_term(false)).with(one(labels, ZONE, "NotIn", &["a"])).0,
            _ => one(labels, ZONE, "In", &[self.pick(ZONES), self.pick(ZONES)]),
        }
    }

    fn toleration(&mut self) -> Value {
        let effect = self.pick(["", "", "NoSchedule", "NoExecute"]);
        match self.rng.u8(..5) {
            0 => json!({"operator": "Exists", "effect": effect}),
            1 => {
                json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": effect})
            }
            2 => json!({"key": "t", "operator": "Exists", "effect": effect}),
            _ => json!({"key": "t", "value": self.pick(["", "v"]), "effect": effect}),
        }
    }

    async fn create_storage(&mut self, api: &Api) -> Result<()> {
        let zones = json!([{"matchLabelExpressions": [{"key": ZONE, "values": [self.pick(ZONES), "other"]}]}]);
        let immediate = class("immediate", DRIVER).with(json!({"volumeBindingMode": "Immediate"}));
        let zonal = class("zonal", DRIVER).with(json!({"allowedTopologies": zones}));
        api.create_all([
            class("static", NO_PROVISIONER),
            class("dynamic", DRIVER),
            zonal,
            immediate,
        ])
        .await?;
        if self.chance(50) {
            api.create(capacity_driver()).await?;
        }
        for index in 0..6 {
            let nodes = [Value::Null, json!({}), json!({"matchLabels": {ZONE: self.pick(ZONES)}})];
            let mut size = || self.chance(70).then(|| format!("{}Gi", self.rng.u8(1..9)));
            let sizes = json!({"capacity": size(), "maximumVolumeSize": size()});
            let capacity = capacity(&format!("c{index}"), self.pick(["dynamic", "zonal"]), sizes);
            api.create(capacity.with(json!({"nodeTopology": nodes[self.pick([0, 1, 2, 2, 2])]})))
                .await?;
        }

        for index in 0..10 {
            let name = format!("spare-{index}");
            api.create(self.spare_volume(&name)).await?;
            let phase = self.pick(["Available", "Available", "Available", "Released"]);
            api.patch(
                &format!("/api/v1/persistentvolumes/{name}/status"),
                json!({"status": {"phase": phase}}),
            )
            .await?;
        }
        for index in 0..CLAIMS {
            let name = format!("claim-{index}");
            let claim = if index % 2 == 0 {
                self.bound_claim(api, &name).await?
            } else {
                self.unbound_claim(&name)
            };
            api.create(claim).await?;
        }
        Ok(())
    }

    fn spare_volume(&mut self, name: &str) -> Object {
        let class = self.pick(["static", "static", "zonal"]);
        let mut volume =
            volume(name, class, self.rng.u32(1..9)).label("speed", self.pick(["fast", "slow"]));
        if class == "static" {
            volume = volume.spec(json!({"csi": null, "nfs": {"server": "127.0.0.1", "path": "/"}}));
            if self.chance(10) {
                volume =
                    volume.spec(json!({"claimRef": {"namespace": "default", "name": "claim-1"}}));
            }
        } else if self.chance(15) {
            volume = volume.spec(json!({"volumeMode": "Block"}));
        }
        if self.chance(30) {
            volume = volume.spec(json!({"accessModes": ["ReadWriteMany"]}));
        }
        if self.chance(80) { volume.reachable_from(self.node_term(false)) } else { volume }
    }

    async fn bound_claim(&mut self, api: &Api, name: &str) -> Result<Object> {
        let mode = self.pick(["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"]);
        let mut volume = volume(name, "dynamic", 1).access(mode);
        volume = volume.spec(json!({"claimRef": {"namespace": "default", "name": name}}));
        if self.chance(35) {
            volume = volume.reachable_from(self.node_term(false));
        }
        if self.chance(30) {
            volume = volume.label(
                self.pick([ZONE, "failure-domain.beta.kubernetes.io/zone"]),
                self.pick(["a", "b__c"]),
            );
        }
        if self.chance(95) {
            api.create(volume).await?;
        }
        if self.chance(40) {
            api.create(attachment(name, &self.node_name())).await?;
        }
        Ok(claim(name, "dynamic", 1).access(mode).bound_to(name))
    }

    fn unbound_claim(&mut self, name: &str) -> Object {
        let class =
            if self.chance(10) { self.pick(["immediate", "absent"]) } else { self.pick(CLASSES) };
        let claim = claim(name, class, self.rng.u32(1..7));
        match self.rng.u8(..10) {
            0 => claim.annotation(SELECTED_NODE, self.node_name()),
            1 => claim.spec(json!({"selector": {"matchLabels": {"speed": "fast"}}})),
            2 => claim.spec(json!({"volumeMode": "Block"})),
            3 => claim.access("ReadWriteMany"),
            _ => claim,
        }
    }
}
